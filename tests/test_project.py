"""What holds the project's parts together."""

import json
import re
import subprocess
import sys
from pathlib import Path

import grimp
import jsonschema
import pytest
import yaml

import avgrid
from avgrid import schemas
from avgrid.study.load import load_study
from support.studies import avgrid_cli

ROOT = Path(__file__).parent.parent
STUDIES = [*sorted(ROOT.glob("jobs/**/*.yaml")), *sorted(ROOT.glob("avgrid/demo/*.yaml"))]
STUDIES = [path for path in STUDIES if "models" in yaml.safe_load(path.read_text())]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_schemas_are_current():
    on_disk = {path.name: path.read_text() for path in ROOT.glob("schemas/*")}
    assert on_disk == schemas.generate(), "run `make schemas`"


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_shipped_study_is_valid(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(schemas.generate()["study.json"]))
    assert load_study(str(path)).models


def test_help_loads_no_heavy_library():
    code = (
        "import sys, typer.testing, avgrid.cli\n"
        "assert typer.testing.CliRunner().invoke(avgrid.cli.app, ['--help']).exit_code == 0\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "ray", "transformers", "av", "pyarrow", "scipy", "openai"} & set(loaded.split())


def test_help_starts_with_a_study_and_shows_flags_without_values():
    listed = re.findall(r"^  ([a-z][a-z-]+)  ", avgrid_cli("--help").out, re.MULTILINE)
    assert listed[:5] == ["demo", "plan", "preview", "check", "run"] and len(listed) > 20
    for command in listed:
        text = avgrid_cli(command, "--help").out
        assert "--help" in text and "<bool>" not in text, command


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, as in Debian 12, `(?:...)*+` matches the wrong text. An atomic group is right."""
    sources = sorted(ROOT.glob("avgrid/**/*.py"))
    assert sources and not [path for path in sources if re.search(r"\)[*+?]\+", path.read_text())]


def test_no_two_modules_import_each_other():
    """Not inside a function either, and not for their types."""
    graph = grimp.build_graph("avgrid", cache_dir=None)
    imports = {
        (one, other) for one in graph.modules for other in graph.find_modules_directly_imported_by(one)
    }
    assert len(imports) > 500
    assert not {(one, other) for one, other in imports if one < other and (other, one) in imports}


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text()
    for name in avgrid.__all__:
        assert getattr(avgrid, name)
        assert re.search(rf"`{name}\b", manual), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_links_only_to_what_exists(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                target
            )
