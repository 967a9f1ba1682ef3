"""Simulated studies whose truth is known, put through the report's own statistics."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from avgrid.report import layout
from avgrid.report.family import Family
from avgrid.report.frame import Frame
from avgrid.report.labels import Labels
from avgrid.report.scores import ROW, STATES, Counts, Metric, Scores
from avgrid.report.transcripts import WER
from avgrid.study.analysis import Analysis

ANALYSIS = Analysis(compare=["group"])
ACCURACY = Metric("accuracy", "accuracy", higher_is_better=True, bounds=(0, 1), proportion=True)
RATE = 0.2


@dataclass
class Simulated:
    scores: Scores
    labels: Labels
    truth: float  # every group's value, in percent, unless a gap was planted

    def family(self):
        (only,) = layout.layouts(self.scores, self.labels, ANALYSIS)
        frame = Frame(self.scores, only, self.labels)
        return Family(frame, next(iter(self.scores.metrics)), ANALYSIS, primary=True)


def _table(kind, count, **attributes):
    columns = {
        f"{kind}.{name}": [f"{name[0]}{value}" for value in values] for name, values in attributes.items()
    }
    return pa.table({f"{kind}_id": [f"{kind}{n}" for n in range(count)], **columns})


def _scores(index, metric, totals, weights, failed=False):
    state = np.where(np.broadcast_to(failed, len(totals)), STATES.index("failed"), 0)
    return Scores(
        dict.fromkeys(ROW, "m"), index, state, {metric: Counts(totals, weights)}, np.arange(len(totals))
    )


def _factors(rng, spreads):
    """Skewed, as error rates are, and with a mean of 1 whatever the spread."""
    spreads = np.asarray(spreads, dtype=float)
    return rng.gamma(1 / spreads**2, spreads**2)


def grid(rng, sizes, spreads=0.25, clips=20, runaway=0.0, lose=None, gap=0.0):
    """Faces × clips. `lose` picks the first group's failed cells, and `gap` points are added to it."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    words = np.resize([6, 8, 10, 12, 14], clips)
    hard = np.resize([0.4, 0.8, 1.2, 1.6], clips)
    face, clip = np.divmod(np.arange(len(group) * clips), clips)
    rate = RATE * hard[clip] * _factors(rng, np.broadcast_to(spreads, len(sizes))[group])[face]
    errors = rng.poisson(words[clip] * (rate + gap / 100 * (group[face] == 0)))
    errors += 100 * (rng.random(len(face)) < runaway)
    failed = (group[face] == 0) & lose(hard[clip], errors) & (rng.random(len(face)) < 0.6) if lose else False
    tables = {"face": _table("face", len(group), group=group), "clip": _table("clip", clips)}
    truth = 100 * (RATE * np.average(hard, weights=words) + 100 * runaway / words.mean())
    return Simulated(
        _scores({"face": face, "clip": clip}, WER, errors, words[clip], failed), Labels(tables, {}), truth
    )


def speakers(rng, sizes, clips=(1, 40), within=False, gap=0.0):
    """Each speaker has clips of their own. With `within`, the groups are two kinds of everyone's clips."""
    own = np.repeat(np.arange(len(sizes)), sizes)
    speaker = np.repeat(np.arange(len(own)), rng.integers(*clips, len(own), endpoint=True))
    group = rng.integers(0, 2, len(speaker)) if within else own[speaker]
    words = rng.integers(6, 15, len(speaker))
    rate = RATE * _factors(rng, np.full(len(own), 0.4))[speaker] * _factors(rng, np.full(len(speaker), 0.5))
    errors = rng.poisson(words * (rate + gap / 100 * (group == 0)))
    labels = Labels({"clip": _table("clip", len(speaker), group=group, speaker=speaker)}, {})
    return Simulated(_scores({"clip": np.arange(len(speaker))}, WER, errors, words), labels, 100 * RATE)


def subjects(rng, sizes, samples=6):
    """Right or wrong, with subjects who differ in how often."""
    found = speakers(rng, sizes, (samples, samples))
    right = rng.random(sum(sizes) * samples) < np.repeat(rng.beta(9, 1, sum(sizes)), samples)
    counts = Counts(right.astype(int), np.ones(len(right), dtype=int))
    return Simulated(replace(found.scores, metrics={ACCURACY: counts}), found.labels, 90)


CASES = {
    "face effects, 4 groups of 25": lambda rng: grid(rng, [25] * 4),
    "unequal groups, 69 and 5": lambda rng: grid(rng, [69, 5]),
    "unequal spreads, 30 and 30": lambda rng: grid(rng, [30, 30], [0.1, 0.4]),
    "69 and 5, the 5 more varied": lambda rng: grid(rng, [69, 5], [0.1, 0.4]),
    "69 and 5, the 69 more varied": lambda rng: grid(rng, [69, 5], [0.4, 0.1]),
    "runaway answers, 1 in 500": lambda rng: grid(rng, [25] * 4, runaway=0.002),
    "one group loses its hard clips": lambda rng: grid(rng, [25] * 4, lose=lambda hard, _: hard > 1),
    "one group loses its bad answers": lambda rng: grid(rng, [25] * 4, lose=lambda _, errors: errors > 3),
    "1 to 40 clips a speaker": lambda rng: speakers(rng, [25] * 3),
    "an attribute within speakers": lambda rng: speakers(rng, [25], (6, 12), within=True),
    "accuracy, 6 samples a subject": lambda rng: subjects(rng, [25] * 3),
}


def calibrate(case, runs, draws=399):
    """The share of null studies with a false alarm, with all gaps' intervals right, and so on."""
    rng, tally = np.random.default_rng(0), Counter()
    for seed in range(runs):
        study = CASES[case](rng)
        family = study.family()
        groups, pairs = family.groups(), family.pairs(1, draws, seed)
        tally["alarms"] += any(line["p_adjusted"] <= 0.05 for line in pairs)
        tally["within_clip"] += any((line["p_within_clip"] or 1) <= 0.05 for line in pairs)
        tally["gaps_covered"] += all(line["low"] <= 0 <= line["high"] for line in pairs)
        tally["values_covered"] += np.mean([line["low"] <= study.truth <= line["high"] for line in groups])
        tally["rough"] += any("rough interval" in line["note"] for line in pairs)
    return {name: count / runs for name, count in tally.items()}
