import pytest
from hypothesis import given
from hypothesis import strategies as st

from avgrid.engine.ray.sizing import Node, layouts
from avgrid.models.placement import Placement


class Greedy(Placement):
    def whole_gpus(self):
        return int(self.gpus or 1)


def chosen(model, nodes, lipsync=False, blocks=100, elastic=False):
    return next((each for each in layouts(model, lipsync, nodes, blocks, elastic) if each.fits(nodes)), None)


HEAD, GPUS = Node(0), Node(32, 4, "A100")


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [
        (Placement(), [Node(8)], (1, 1, 0, 8)),
        (Placement(), [Node(2), Node(64), Node(64)], (2, 2, 0, 64)),
        (Placement(max_workers=4), [Node(8)], (4, 4, 0, 2)),
        (Placement(), [HEAD, GPUS, GPUS], (8, 100, 1, 8)),
        (Placement(max_workers=3), [HEAD, GPUS, GPUS], (3, 3, 1, 8)),
        (Placement(gpus=0.5), [GPUS], (8, 100, 0.5, 4)),
        (Placement(gpus=0), [GPUS], (1, 1, 0, 32)),
        (Placement(workers=3), [Node(6, 1)], (3, 3, 0.333, 2)),
        (Placement(accelerator_type="A100"), [GPUS, Node(8, 8, "T4")], (4, 100, 1, 8)),
        (Greedy(gpus=2), [GPUS, Node(8, 1)], (2, 100, 2, 16)),
    ],
)
def test_a_model_fills_what_there_is(model, nodes, expected):
    pool = chosen(model, nodes).model
    assert (pool.first, pool.most, pool.gpus, pool.threads) == expected


@pytest.mark.parametrize(
    ("model", "nodes"),
    [
        (Placement(gpus=1), [Node(8)]),
        (Placement(accelerator_type="H100"), [GPUS]),
        (Greedy(gpus=8), [GPUS, GPUS]),
        (Greedy(workers=2), [Node(8, 1)]),
        (Placement(gpus=0.6, workers=3), [Node(8, 2)]),
        (Placement(), [HEAD]),
    ],
)
def test_what_cannot_fit_is_not_quietly_made_smaller(model, nodes):
    assert chosen(model, nodes) is None


def test_lip_sync_gets_half_or_shares_or_takes_turns():
    halves = chosen(Placement(), [GPUS, GPUS], lipsync=True)
    assert (halves.lipsync.most, halves.model.most) == (4, 4)
    shared = chosen(Placement(), [Node(8, 1)], lipsync=True)
    assert (shared.lipsync.gpus, shared.model.gpus, shared.in_turns) == (0.5, 0.5, False)
    assert chosen(Greedy(), [Node(8, 1)], lipsync=True).in_turns
    beside = chosen(Placement(gpus=0), [Node(8, 1)], lipsync=True)
    assert (beside.lipsync.gpus, beside.model.gpus) == (1, 0)


def test_with_an_autoscaler_gpus_come_before_the_heads_cpus():
    first = next(layouts(Placement(), True, [Node(4)], 100, elastic=True))
    assert (first.model.gpus, first.model.most, first.lipsync.most) == (1, 100, 100)


@given(
    nodes=st.lists(st.builds(Node, st.integers(1, 64), st.sampled_from([0, 1, 4])), min_size=1, max_size=5),
    model=st.builds(Placement, workers=st.none() | st.integers(1, 9)),
    lipsync=st.booleans(),
    blocks=st.integers(1, 50),
)
def test_without_an_autoscaler_both_pools_can_always_run_at_once(nodes, model, lipsync, blocks):
    layout = chosen(model, nodes, lipsync, blocks)
    assert all(1 <= pool.least <= pool.first <= pool.most <= blocks for pool in layout.pools)
    assert not model.workers or layout.model.first == min(blocks, model.workers)
    sizes = [(pool, pool.most if lipsync else pool.first) for pool in layout.pools]
    assert sum(pool.gpus * size for pool, size in sizes) <= sum(node.gpus for node in nodes)
    assert sum(pool.cpus * size for pool, size in sizes) < sum(node.cpus for node in nodes)
