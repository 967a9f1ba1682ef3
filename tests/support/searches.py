"""Simulated studies for the subgroup search. Four attributes make about 200 subgroups."""

from functools import partial

import numpy as np
import pyarrow as pa

from avgrid.analysis.attributes import Labels
from avgrid.analysis.scores import ROW, STATES, Scores
from avgrid.analysis.search import whole
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe.metrics import WER
from support.simulations import ACCURACY, factors

LEVELS = {"a": 5, "b": 3, "c": 3, "d": 2}
SCORE = Metric("score", "score", percent=False, bounds=(-np.inf, np.inf))


def labelled(rng, count, rare=False):
    """With `rare`, each attribute's first value has half the share of the others."""
    shares = {name: np.r_[1 - rare / 2, np.ones(levels - 1)] for name, levels in LEVELS.items()}
    return {name: rng.choice(len(own), count, p=own / own.sum()) for name, own in shares.items()}


def table(kind, columns):
    texts = {f"{kind}.{name}": pa.array(values).cast(pa.string()) for name, values in columns.items()}
    return pa.table({f"{kind}_id": np.arange(len(next(iter(texts.values())))), **texts})


def row(index, metric, totals, weights, failed=False, sentence=None, model="m"):
    state = np.where(np.broadcast_to(failed, len(totals)), STATES.index("failed"), 0)
    counts = {metric: Counts(totals, np.broadcast_to(weights, len(totals)))}
    return Scores(dict.fromkeys(ROW, model), index, state, counts, np.arange(len(totals)), sentence=sentence)


def search(rows, labels, names=None, seed=0, draws=199, **settings):
    names = names or [name for name in labels.attributes if not name.endswith(("speaker", "item"))]
    analysis = Analysis(search=[name.partition(".")[2] or name for name in names], **settings)
    return whole.run([(each, next(iter(each.metrics))) for each in rows], labels, analysis, seed, draws)


def speakers(
    rng, count=400, clips=lambda rng, own: 5, spread=lambda own: 0.4, kind="wer", gap=0.0, rare=False,
    models=1, varying=False,
):  # fmt: skip
    """`gap` points are added where a=0 and b=0. `clips` and `spread` may depend on people's labels."""
    own = labelled(rng, count, rare)
    speaker = np.repeat(np.arange(count), clips(rng, own))
    columns = {name: codes[speaker] for name, codes in own.items()} | {"speaker": speaker}
    if varying:
        columns["b"] = rng.integers(0, 3, len(speaker))
    more, size = gap / 100 * ((columns["a"] == 0) & (columns["b"] == 0)), len(speaker)
    level, words = factors(rng, np.broadcast_to(spread(own), count))[speaker], rng.integers(6, 15, size)

    def scored(model):
        made = partial(row, {"clip": np.arange(size)}, model=f"m{model}")
        if kind == "accuracy":
            return made(ACCURACY, (rng.random(size) > 0.15 * level + more).astype(int), 1)
        if kind == "normal":
            return made(SCORE, rng.normal(0, spread(own), count)[speaker] + rng.normal(more, 0.2, size), 1)
        errors = rng.poisson(words * (0.2 * level * factors(rng, 0.5, size) + more))
        return made(WER, errors + 100 * (rng.random(size) < 0.003 * (kind == "runaway")), words)

    return [scored(model) for model in range(models)], Labels({"clip": table("clip", columns)}, {})


def readers(rng, pick, named=True, count=200, searched="abcd", loses=False, gap=0.0):
    """`pick` gives a person's sentences from their value of `a`. With `loses`, a=0 loses hard ones."""
    own = {name: codes for name, codes in labelled(rng, count).items() if name in searched}
    read = [pick(rng, value) for value in own["a"]]
    speaker, item = np.repeat(np.arange(count), [len(some) for some in read]), np.concatenate(read)
    columns = {name: codes[speaker] for name, codes in own.items()} | {"speaker": speaker}
    hard, more = (
        factors(rng, 0.5, item.max() + 1)[item],
        gap / 100 * (columns["a"] + columns.get("b", 0) == 0),
    )
    errors = rng.poisson(10 * (0.2 * factors(rng, 0.2, count)[speaker] * hard + more))
    failed = loses & (columns["a"] == 0) & (hard > 1) & (rng.random(len(item)) < 0.6)
    scores = row({"clip": np.arange(len(item))}, WER, errors, 10, failed, None if named else item)
    return [scores], Labels({"clip": table("clip", columns | ({"item": item} if named else {}))}, {})


def grid(rng, faces=120, voices=24, gap=0.0):
    """Faces have a, c and d, and speakers b. `gap` points are added where a=0 meets b=0."""
    own, voice = labelled(rng, faces), np.arange(voices)
    del own["b"]
    face, clip = np.divmod(np.arange(faces * voices), voices)
    rate = 0.2 * factors(rng, 0.25, faces)[face] * factors(rng, 0.4, voices)[clip]
    errors = rng.poisson(10 * (rate + gap / 100 * (own["a"][face] + clip % 3 == 0)))
    tables = {"face": table("face", own), "clip": table("clip", {"speaker": voice, "b": voice % 3})}
    return [row({"face": face, "clip": clip}, WER, errors, 10)], Labels(tables, {})


def rare_clips(rng, count=20, gap=0.0):
    """One of each speaker's 20 very skewed clips has a=1, and `gap` points more."""
    speaker, place = np.divmod(np.arange(20 * count), 20)
    words, rare = rng.integers(5, 15, len(speaker)), (place == 0).astype(int)
    rate = 0.1 * factors(rng, 0.4, count)[speaker] * factors(rng, 1.5, len(speaker)) + gap / 100 * rare
    scores = row({"clip": np.arange(len(speaker))}, WER, rng.poisson(words * rate), words)
    return [scores], Labels({"clip": table("clip", {"speaker": speaker, "a": rare})}, {})


def _long_tail(rng, own):
    return np.ceil(rng.lognormal(1, 1.5, len(own["a"]))).clip(1, 500).astype(int)


def _where_a_is_0(then, otherwise):
    return lambda *given: np.where(given[-1]["a"] == 0, then, otherwise)


PLAIN = {
    "400 speakers, 5 clips each": speakers,
    "Normal scores": partial(speakers, kind="normal"),
    "Three models on the same speakers": partial(speakers, models=3),
    "120 faces × 24 speakers": grid,
    "An attribute that varies within speakers": partial(speakers, varying=True, count=200),
    "5 sentences of 60, at random": partial(readers, pick=lambda rng, _: rng.choice(60, 5, replace=False)),
}
LOPSIDED = {
    "Very skewed speakers": partial(speakers, spread=lambda _: 1.2),
    "Runaway answers in 3 cells of 1,000": partial(speakers, kind="runaway"),
    "1 to 500 clips a speaker": partial(speakers, clips=_long_tail),
    "Accuracy, one sample a subject": partial(speakers, kind="accuracy", clips=lambda *_: 1),
    "A rare group has 1 clip, the others 10": partial(speakers, rare=True, clips=_where_a_is_0(1, 10)),
    "A rare group has 20 clips, the others 1": partial(speakers, rare=True, clips=_where_a_is_0(20, 1)),
    "A rare group varies four times as much": partial(speakers, rare=True, spread=_where_a_is_0(1.2, 0.3)),
    "The same with normal scores": partial(
        speakers, rare=True, kind="normal", spread=_where_a_is_0(1.2, 0.3)
    ),
    "All but a rare group are very skewed": partial(speakers, rare=True, spread=_where_a_is_0(0.2, 1.5)),
    "Each group of one attribute has its own sentences": partial(
        readers, pick=lambda _, a: np.arange(8) + 8 * a, named=False, searched="ad"
    ),
    "Their lists overlap by half": partial(readers, pick=lambda _, a: np.arange(8) + 4 * a, searched="ad"),
    "One group loses its hard clips": partial(readers, pick=lambda *_: np.arange(12), loses=True),
    "A kind of clip is 1 in 20, and clips are very skewed": rare_clips,
}
