import numpy as np
import pytest
import torch

from avgrid.engine.render import Animator, Media
from avgrid.nets import tuning
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.study.design import prepare
from support import weights
from support.studies import read_csv, toy_study, write_table


@pytest.mark.parametrize("tuned", ["", "crops"])
def test_a_model_of_mouths_gets_the_crops_of_whole_frames(tmp_path, monkeypatch, tuned):
    torch.save(weights.state("keys_wav2lip"), tmp_path / "w.pth")
    models = {
        name: {"type": "fake", "inputs": ["audio", *inputs]}
        for name, inputs in (("part", ["mouth"]), ("whole", ["mouth", "frames"]))
    }
    video = {"lips": {"type": "wav2lip", "checkpoint": "w.pth"}}
    study = toy_study(tmp_path, 1, 1, models=models, video=video, analysis=None)
    geometry = {"box": "20 16 44 50", "landmarks": "27 28 37 29 32 34 28 38 36 39"}
    write_table(tmp_path / "faces.csv", [row | geometry for row in read_csv(tmp_path / "faces.csv")])
    monkeypatch.setenv(tuning.VARIABLE, tuned)
    design = prepare(str(study))
    part, whole = (
        np.frombuffer(Animator(stage, Media(design.materials), "lips", "cpu").animate("f0", "c0").mouth, "u1")
        for stage in design.stages
    )
    moved = np.abs(part.astype(int) - whole)
    assert whole.std() > 5 and moved.max() <= 1 and moved.mean() < 0.002


@pytest.mark.slow
def test_compiled_networks_are_the_same_and_need_no_graph_for_a_new_size(monkeypatch):
    """Traces as a GPU would, but runs the traced operations as they are: generating code takes minutes."""
    graphs = []
    monkeypatch.setenv(tuning.VARIABLE, "compile")
    monkeypatch.setattr(torch, "compile", _noting(graphs, torch.compile))
    plain, fast = (Wav2Lip.from_state(weights.state("keys_wav2lip")) for _ in range(2))
    lips = WhisperFlamingo.from_state(weights.state("whisper_flamingo_tiny_keys")).tuned().encoder
    golden, fast = weights.golden("whisper_flamingo_tiny"), fast.tuned()
    face, counts = plain.encode_face(torch.rand(1, 6, 96, 96)), []
    with torch.inference_mode():
        for frames, window in ((2, (slice(38, 90), slice(11, 86))), (3, (slice(41, 88), slice(14, 81)))):
            audio = torch.rand(frames, 512, 1, 1)
            expected = plain.decode(audio, face, window)
            torch.testing.assert_close(fast.decode(audio, face, window), expected, atol=1e-5, rtol=0)
            counts.append(len(graphs))
        features = lips.video(torch.from_numpy(golden["roi"])[None])
    np.testing.assert_allclose(features[0], golden["video_features"], atol=1e-4, rtol=0)
    assert counts == [5, 5] and len(graphs) == 6


def _noting(graphs, compile):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    return lambda function, **options: compile(function, backend=backend, fullgraph=True, **options)
