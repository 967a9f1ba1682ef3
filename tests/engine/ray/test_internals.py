"""Ray's private names, which any release may change, and the arguments that a release will remove."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import avgrid

pytestmark = pytest.mark.usefixtures("shared_ray")  # so that Ray is first imported as a run imports it

PACKAGE = Path(avgrid.__file__).parent
PIPELINE, INTERNALS = PACKAGE / "engine/ray/pipeline.py", PACKAGE / "engine/ray/internals.py"
PRIVATE = re.compile(r"\bray\.(\w+\.)*(_[a-z]\w*|autoscaler|core)\b|from ray\S* import (.*, )?_")
NAMES = [
    "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
    "ray._private.services:ConsolePopen",
    "ray._private.utils:detect_fate_sharing_support",
    "ray._private.worker:_worker_logs_enabled",
    "ray._private.worker:global_worker",
    "ray.autoscaler.v2.utils:is_autoscaler_v2",
    "ray.core.generated.autoscaler_pb2:GetClusterStatusReply",
    "ray.data._internal.execution.execution_callback:ExecutionCallback.on_execution_step",
]


@pytest.mark.parametrize("name", NAMES)
def test_each_private_name_exists(name):
    pkgutil.resolve_name(name)


def test_the_autoscalers_report_has_the_fields_that_are_read():
    from ray.core.generated import autoscaler_pb2

    from avgrid.engine.ray import internals

    assert not internals.AutoscalerReport().adding_nodes
    assert isinstance(internals.has_autoscaler_v2(), bool)
    assert "details" in autoscaler_pb2.GangResourceRequest.DESCRIPTOR.fields_by_name
    assert {"ray_node_type_name", "reason"} <= set(
        autoscaler_pb2.FailedInstanceRequest.DESCRIPTOR.fields_by_name
    )


def test_no_other_module_uses_a_private_name():
    users = [path for path in PACKAGE.rglob("*.py") if PRIVATE.search(path.read_text())]
    assert users == [INTERNALS]


def test_each_setting_of_a_datasets_context_exists():
    """To set one that does not would do nothing, without a word."""
    import ray.data

    source = PIPELINE.read_text() + INTERNALS.read_text()
    names = re.findall(r"\bcontext\.(\w+)(?= = )", source)
    context = ray.data.DataContext.get_current()
    assert len(names) > 5 and not [name for name in names if not hasattr(context, name)]


def test_pools_are_given_only_the_arguments_that_ray_names():
    """Ray 2.64 removes the loose ones, such as `max_task_retries`."""
    import ray.data

    named = set(inspect.signature(ray.data.Dataset.map_batches).parameters) - {"ray_remote_args_fn"}
    calls = [node for node in ast.walk(ast.parse(PIPELINE.read_text())) if isinstance(node, ast.Call)]
    calls = [call for call in calls if ast.unparse(call.func).endswith((".map_batches", "through"))]
    given = {keyword.arg for call in calls for keyword in call.keywords if keyword.arg}
    assert "num_cpus" in given and given <= named
