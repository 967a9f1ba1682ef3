"""Studies of users' functions, commands and objects."""

import textwrap
from pathlib import Path

from rich.console import Console

from avgrid.api.export import export_stimuli
from avgrid.engine import runner
from avgrid.runs.folder import RunFolder
from avgrid.study.design import design_study
from avgrid.study.spec import Study
from support.studies import toy_study


def write(folder, name, source):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source), encoding="utf-8")
    return folder / name


def session(source):
    """The variables of a notebook that has run this cell."""
    variables = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(source), "<cell>", "exec"), variables)
    return variables


def design(folder, model=None, run="", **settings):
    if not (folder / "clips.csv").exists():
        toy_study(folder, face_count=2)
    given = {"name": "test", "clips": "clips.csv", "models": {"m": model}} | settings
    study = Study.model_validate(given, context={"folder": str(folder)})
    return design_study(study, "study", None, None, run=str(run))


def key(folder, model):
    return design(folder, model).stages[0].key


def answer(planned, out):
    """Runs a design, without a report. Gives each stage's stored answers."""
    folder = RunFolder.create(str(out), planned)
    assert not runner.answer_all(folder, planned, Console(quiet=True))
    return {
        stage.name: [found for block in folder.blocks(stage.name) for found in block.answers]
        for stage in planned.stages
    }


def said(folder, model, out="run", **settings):
    """The answers of the model `m`, or their errors."""
    found = answer(design(folder, model, folder / out, **settings), folder / out)["m"]
    return [each.error if each.status == "failed" else each.answer for each in found]


def exported(folder, stage):
    """The contents of the files that `show --export` makes for a stage."""
    run = RunFolder.open(str(folder / "run"))
    keys = [key for block in run.blocks(stage) for key in block.table["key"].to_pylist()]
    paths = export_stimuli(run, keys, str(folder / "exported"))
    assert paths
    return [Path(path).read_bytes() for path in paths]
