"""Real recordings and videos as samples."""

import csv
import pickle

import numpy as np
import torch

import avgrid
import fake_models
from avgrid.study.design import prepare
from support import weights
from support.real import YUNET, common_voice_clips
from support.samples import classify, sample_study, scripted
from support.studies import cells

WHISPER = {"type": "whisper", "model": "openai/whisper-tiny"}


def test_whisper_tells_the_language_and_the_words(tmp_path, data, without_ray):
    languages = {"German": ["de"], "Spanish": ["es"]}
    rows = [
        {"audio": clip["audio"], "text": clip["text"], "language": name}
        for name, (code,) in languages.items()
        for clip in common_voice_clips(data, code)[:2]
    ]
    task = classify(language={"type": "language", "labels": languages}, transcript={"type": "transcript"})
    study = sample_study(tmp_path, rows, task=task, models={"whisper": WHISPER})
    overall = avgrid.run(study, tmp_path / "run", quiet=True).report.overall
    found = {(line["field"], line["metric"]): line["value"] for line in overall}
    assert found["language", "accuracy"] >= 75  # this small model takes one Spanish clip for Hebrew
    german = [
        cell for cell in cells(tmp_path / "run") if cell["sample.language"] == "German" and cell["words"]
    ]
    assert [cell["character_errors"] < 0.3 * cell["characters"] for cell in german] == [True, True]


def test_a_real_talking_head_reaches_flamingo_as_mouth_crops(tmp_path, data, without_ray):
    with open(data("grid-videos/transcripts.tsv"), newline="") as file:
        video = next(csv.DictReader(file, delimiter="\t"))
    torch.save({"state_dict": weights.state("whisper_flamingo_tiny_keys")}, tmp_path / "flamingo.pt")
    fake_models.SEEN.clear()
    study = sample_study(
        tmp_path,
        [
            {
                "video": str(data("grid-videos") / video["path"]),
                "text": video["sentence"],
                "start": 1,
                "end": 2,
            }
        ],
        detector={"yunet": str(data(YUNET))},
        video={"real": {"type": "natural"}, "off": {"type": "none"}},
        models={
            "flamingo": {"type": "whisper_flamingo", "checkpoint": "flamingo.pt", "max_tokens": 6},
            "spy": scripted("bin", inputs=["audio", "mouth"]),
        },
    )
    assert avgrid.run(study, tmp_path / "run", quiet=True).status.complete

    sent = pickle.loads(pickle.dumps(prepare(str(study)).materials))  # as Ray sends it to workers
    assert sent.items and all(sample.detector for sample in sent.items.values())

    said = {cell["video"]: cell["answer"] for cell in cells(tmp_path / "run") if cell["model"] == "flamingo"}
    assert said["real"] != said["none"]
    mouth = fake_models.SEEN[-1].mouth
    assert mouth.shape == (25, 96, 96)
    # In an aligned crop of someone speaking, it is the middle that moves.
    motion = mouth.std(axis=0)
    centre = np.argwhere(motion > np.quantile(motion, 0.95)).mean(axis=0)
    assert np.abs(centre - 48).max() < 12
