from types import SimpleNamespace

import pytest

from avgrid.runs import manifest
from avgrid.runs.folder import RunFolder
from fake_models import WORDS
from support.studies import avgrid_cli, toy_study


@pytest.fixture
def lab(server_without_ray, tmp_path, monkeypatch):
    """A toy study, its run folder and a server that hears every word. Runs make no report, which is slow."""
    server, folder = server_without_ray, tmp_path / "run"
    server.respond = lambda call: WORDS
    monkeypatch.setattr("avgrid.api.run.report_on", lambda *_, **__: None)

    def run(models, faces=4, clips=2, *options, **settings):
        models = {"m": models} if "type" in models else models
        study = toy_study(tmp_path, faces, clips, models=models, **settings)
        return avgrid_cli("run", study, "--out", folder, *options)

    def column(name, stage=None):
        """Of the manifest or of the answers, or the face's colour."""
        opened, values = RunFolder.open(str(folder)), []
        for record in opened.record.stages:
            for block in opened.blocks(record.name) if stage in (None, record.name) else ():
                for cell, found in zip(manifest.cells(block.table), block.answers, strict=True):
                    colour = cell.face_id and ("red", "blue")[int(cell.face_id[1:]) % 2]
                    values.append(
                        ((found._asdict() if found else {}) | cell._asdict() | {"colour": colour}).get(name)
                    )
        return values

    return SimpleNamespace(server=server, folder=folder, home=tmp_path, run=run, column=column)
