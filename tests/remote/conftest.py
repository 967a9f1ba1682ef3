from types import SimpleNamespace

import pytest

from fake_models import WORDS
from support.studies import avgrid_cli, cells, toy_study


@pytest.fixture
def lab(server_without_ray, tmp_path):
    """A toy study, its run folder and a server that hears every word."""
    server, folder = server_without_ray, tmp_path / "run"
    server.respond = lambda call: WORDS

    def run(models, faces=4, clips=2, *options, **settings):
        models = {"m": models} if "type" in models else models
        study = toy_study(tmp_path, faces, clips, models=models, **settings)
        return avgrid_cli("run", study, "--out", folder, *options)

    def column(name, stage=None):
        return [cell[name] for cell in cells(folder) if stage in (None, cell["stage"])]

    return SimpleNamespace(server=server, folder=folder, home=tmp_path, run=run, column=column)
