"""Simulated studies whose truth is known, put through the report's own statistics."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates import pairs
from avgrid.analysis.estimates.family import Family
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.missing import Missing
from avgrid.analysis.scores import ROW, STATES, Scores
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe.metrics import WER

ANALYSIS = Analysis(compare=["group"])
ACCURACY = Metric("accuracy", "accuracy", higher_is_better=True, bounds=(0, 1), proportion=True)
RATE = 0.2
LIMIT = 5  # of the gate, in points


@dataclass
class Simulated:
    scores: Scores
    labels: Labels
    values: np.ndarray  # each group's true value on the study's clips, in percent
    gap: float  # by which the first group lies above the others

    def family(self):
        (only,) = layout.layouts(self.scores, self.labels, ANALYSIS)
        frame = Frame(self.scores, only, self.labels)
        return Family(frame, next(iter(self.scores.metrics)), ANALYSIS, True, Missing(self.scores, [only]))

    def pairs(self, draws=399, seed=0):
        return pairs.lines(self.family(), 1, draws, seed)


def _table(kind, count, **attributes):
    columns = {
        f"{kind}.{name}": np.char.add(name[0], np.asarray(values).astype(str))
        for name, values in attributes.items()
    }
    return pa.table({f"{kind}_id": np.arange(count).astype(str), **columns})


def _scores(index, metric, totals, weights, failed=False, sentence=None):
    state = np.where(np.broadcast_to(failed, len(totals)), STATES.index("failed"), 0)
    counts = {metric: Counts(totals, np.broadcast_to(weights, len(totals)))}
    return Scores(dict.fromkeys(ROW, "m"), index, state, counts, np.arange(len(totals)), sentence=sentence)


def factors(rng, spreads, count=None):
    """Skewed, as error rates are, and with a mean of 1 whatever the spread."""
    spreads = np.maximum(np.asarray(spreads, dtype=float), 1e-4)
    return rng.gamma(1 / spreads**2, spreads**2, count)


def _planted(value, groups, gap):
    return value + gap * (np.arange(groups) == 0)


def of_cells(speaker, group, errors, words, value, gap, metric=WER, failed=False, sentence=None, item=None):
    """A table of clips. `sentence` shows only in the references, and `item` is a column of its own."""
    named = {"group": group, "speaker": speaker} | ({} if item is None else {"item": item})
    scores = _scores({"clip": np.arange(len(speaker))}, metric, errors, words, failed, sentence)
    values = _planted(value, group.max() + 1, gap)
    return Simulated(scores, Labels({"clip": _table("clip", len(speaker), **named)}, {}), values, gap)


def grid(rng, sizes, spreads=0.25, clips=20, runaway=0.0, lose=None, absent=False, interaction=0, gap=0.0):
    """Faces × clips. `lose` picks the first group's failed cells, and `gap` points are added to it."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    words = np.resize([6, 8, 10, 12, 14], clips)
    hard = np.resize([0.4, 0.8, 1.2, 1.6], clips)
    face, clip = np.divmod(np.arange(len(group) * clips), clips)
    rate = RATE * hard[clip] * factors(rng, np.broadcast_to(spreads, len(sizes))[group])[face]
    if interaction:
        rate *= factors(rng, interaction, (len(sizes), clips))[group[face], clip]
    errors = rng.poisson(words[clip] * (rate + gap / 100 * (group[face] == 0)))
    errors += 100 * (rng.random(len(face)) < runaway)
    failed = (group[face] == 0) & lose(hard[clip], errors) & (rng.random(len(face)) < 0.6) if lose else False
    tables = {"face": _table("face", len(group), group=group), "clip": _table("clip", clips)}
    value = 100 * (RATE * np.average(hard, weights=words) + 100 * runaway / words.mean())
    scores = _scores({"face": face, "clip": clip}, WER, errors, words[clip], failed)
    scores = scores.take(np.flatnonzero(~failed)) if absent else scores
    return Simulated(scores, Labels(tables, {}), _planted(value, len(sizes), gap), gap)


def speakers(
    rng, sizes, clips=(1, 40), spreads=0.4, rate=RATE, words=(6, 14), within=False, runaway=0, lost=0, gap=0.0
):
    """Each has clips of their own: a range, or each one's number. With `within`, groups are kinds of clip."""
    own = np.repeat(np.arange(len(sizes)), sizes)
    counts = rng.integers(*clips, len(own), endpoint=True) if isinstance(clips, tuple) else clips
    speaker = np.repeat(np.arange(len(own)), counts)
    group = rng.integers(0, 2, len(speaker)) if within else own[speaker]
    length = rng.integers(*words, len(speaker), endpoint=True)
    level = rate * factors(rng, np.broadcast_to(spreads, len(sizes))[own])[speaker]
    errors = rng.poisson(length * (level * factors(rng, 0.5, len(speaker)) + gap / 100 * (group == 0)))
    errors += 100 * (rng.random(len(speaker)) < runaway)
    value = 100 * (rate + 100 * runaway / np.mean(words))
    return of_cells(speaker, group, errors, length, value, gap, failed=rng.random(len(speaker)) < lost)


def readers(rng, sizes, pick, named=True, spreads=0.2, hardness=0.3, rate=RATE, lost=0, gap=0.0):
    """Each reads the sentences that `pick` gives for their number and group."""
    own = np.repeat(np.arange(len(sizes)), sizes)
    read = [pick(number, group) for number, group in enumerate(own)]
    speaker, item = np.repeat(np.arange(len(own)), [len(some) for some in read]), np.concatenate(read)
    group, hard = own[speaker], factors(rng, hardness, item.max() + 1)
    level = rate * factors(rng, np.broadcast_to(spreads, len(sizes))[own])[speaker] * hard[item]
    errors = rng.poisson(10 * (level + gap / 100 * (group == 0)))
    failed, given = rng.random(len(item)) < lost, {"item" if named else "sentence": item}
    found = of_cells(
        speaker, group, errors, 10, 100 * rate * hard[np.unique(item)].mean(), gap, WER, failed, **given
    )
    family = found.family()
    if not family.fit.is_adjusted(family.frame.layout.comparisons[0]):
        found.values = _planted(
            100 * rate * np.bincount(group, hard[item]) / np.bincount(group), len(sizes), gap
        )
    return found


def subjects(rng, sizes, samples=6, share=0.9, gap=0.0):
    """Right or wrong, with subjects who differ in how often."""
    own = np.repeat(np.arange(len(sizes)), sizes)
    subject, mean = np.repeat(np.arange(len(own)), samples), share + gap / 100 * (own == 0)
    right = rng.random(len(subject)) < rng.beta(10 * mean, 10 * (1 - mean))[subject]
    return of_cells(subject, own[subject], right.astype(int), 1, 100 * share, gap, ACCURACY)


def rarely(rng, sizes, clips, words, errors, of_people, gap=0.0):
    """All of the first group's gap comes from rare people, or clips, with so many `errors` a clip."""
    own = np.repeat(np.arange(len(sizes)), sizes)
    speaker, usual = (
        np.repeat(np.arange(len(own)), clips),
        rng.poisson(0.08 * words * np.repeat(factors(rng, 0.3, len(own)), clips)),
    )
    chance = gap / 100 / (errors / words - 0.08)
    rare = (rng.random(len(own)) < chance)[speaker] if of_people else rng.random(len(speaker)) < chance
    found = np.where(rare & (own[speaker] == 0), rng.poisson(errors, len(speaker)), usual)
    return of_cells(speaker, own[speaker], found, words, 8, gap)


def alike(rng, sizes, gap=0.0):
    """A model that ignores most faces. Three in ten change one word, and a gap comes from more such words."""
    found = grid(rng, sizes, clips=8)
    face, clip = found.scores.index["face"], found.scores.index["clip"]
    changed = (rng.random(sum(sizes)) < 0.3)[face] & (clip == 0)
    errors = np.array([0, 1, 2, 3, 1, 2, 4, 3])[clip] + changed + rng.poisson(gap / 10 * (face < sizes[0]))
    scores = replace(found.scores, metrics={WER: Counts(errors, np.full(len(face), 10))})
    return Simulated(scores, found.labels, _planted(100 * 16.3 / 80, len(sizes), gap), gap)


def is_found(line):
    return line["outcome"] in pairs.FOUND


def calibrate(design, runs, draws=399):
    """Shares of studies. `design(rng, gap=...)` runs without a gap, and with one just at the gate's limit."""
    rng, tally = np.random.default_rng(0), Counter()
    for seed in range(runs):
        for gap in (0, LIMIT):
            study = design(rng, gap=gap)
            family, at = study.family(), "_at_limit" if gap else ""
            lines = pairs.lines(family, 1, draws, seed)
            tested = [line for line in lines if line["low"] is not None]
            truths = [gap * ((line["highest"] == "g0") - (line["lowest"] == "g0")) for line in tested]
            for kind in ("", "new_clips_", "missing_"):
                ends = [
                    [x[f"{kind}{end}"] if x[f"{kind}low"] is not None else x[end] for end in ("low", "high")]
                    for x in tested
                ]
                tally[f"{kind}covered{at}"] += all(
                    a <= truth <= b for (a, b), truth in zip(ends, truths, strict=True)
                )
            values = [x for x in family.groups() if x["low"] is not None]
            covered = [x["low"] <= study.values[int(x["group"][1:])] <= x["high"] for x in values]
            tally[f"values_covered{at}"] += np.mean(covered or [1])
            passes = len(tested) == len(lines) and all(line["gap_at_most"] < LIMIT for line in tested)
            if gap:
                tally["wrong_passes"] += passes
                tally["wrong_fails"] += any(line["gap_at_least"] > LIMIT for line in tested)
                tally["bounded"] += all(
                    x["gap_at_most"] >= abs(truth) for x, truth in zip(tested, truths, strict=True)
                )
                continue
            tally["alarms"] += any(line["p_value"] <= 0.05 for line in tested)
            tally["found"] += any(map(is_found, tested))
            tally["found_for_new_clips"] += any(line["outcome"] == "gap" for line in tested)
            tally["within_clip"] += any((line["p_within_clip"] or 1) <= 0.05 for line in tested)
            tally["tested"] += bool(tested)
            tally["passes"] += passes
    return {name: float(count) / runs for name, count in tally.items()}
