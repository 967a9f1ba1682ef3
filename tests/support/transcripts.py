"""Tables of transcripts with known errors, for `analyze`."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

import avgrid
from avgrid import owned
from avgrid.tasks.transcribe.counting import TranscriptCounter
from support.studies import write_table


def heard(words, errors, tag="w"):
    """A reference of so many words, and a transcript with so many errors."""
    said = [f"{tag}{n}" for n in range(words)]
    return {"reference": " ".join(said), "hypothesis": " ".join(["x"] * errors + said[errors:])}


def speakers(rates, size=12, clips=4, words=20, seed=0, **columns):
    """`rates` maps each accent to its chance of an error in a word."""
    rng = np.random.default_rng(seed)
    return [
        {"speaker": f"{accent}{n}", "accent": accent, "clip": f"{accent}{n}-{clip}", **columns}
        | heard(words, rng.binomial(words, rate), f"c{clip}w")
        for accent, rate in rates.items()
        for n in range(size)
        for clip in range(clips)
    ]


def faces(rates, size=8, clips=6, words=20, seed=0, **columns):
    """Every face meets every clip."""
    rng = np.random.default_rng(seed)
    return [
        {"face": f"{group}{n}", "group": group, "clip": f"c{clip}", **columns}
        | heard(words, rng.binomial(words, rate), f"c{clip}w")
        for group, rate in rates.items()
        for n in range(size)
        for clip in range(clips)
    ]


def counted(reference, answer, normaliser="paper"):
    texts = pa.table({"reference": [reference], "answer": [answer], "status": ["ok"]})
    counts = TranscriptCounter(normaliser, ["uh"]).count(texts, None)
    return SimpleNamespace(**{name: values[0] for name, values in counts.items()})


def analyzed(folder, rows, **settings):
    """The report, written to folder/out. Units and groups default to those of `speakers` or `faces`."""
    write_table(folder / "answers.csv", rows)
    crossed = {"unit": "face", "item": "clip", "compare": ["group"]}
    defaults = crossed if "face" in rows[0] else {"unit": "speaker", "compare": ["accent"]}
    return avgrid.analyze(folder / "answers.csv", folder / "out", quiet=True, **defaults | settings)


def as_before_the_record(report):
    """Makes a report's folder like one of a release that noted no hashes."""
    shutil.rmtree(report / owned.RECORD)
    content = json.loads((report / "report.json").read_text())
    del content["sha256"], content["seal"]
    (report / "report.json").write_text(json.dumps(content))


def lines(table, metric="wer", **wanted):
    return [line for line in table if (wanted | {"metric": metric}).items() <= line.items()]


def one(table, metric="wer", **wanted):
    (line,) = lines(table, metric, **wanted)
    return line
