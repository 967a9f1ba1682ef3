"""A run's responses, and its judges' verdicts on them, as read from the stored answers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.attributes import Labels
from avgrid.runs import answers, parquet
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import StageRecord
from avgrid.study.attributes import JOIN, full_name
from avgrid.study.stages import Trial
from avgrid.tasks.metrics import Counts
from avgrid.tasks.replies import said
from avgrid.tasks.respond import judging
from avgrid.tasks.respond.judging import Method
from avgrid.tasks.respond.verdicts import TIE, Verdict
from avgrid.tasks.scoring import UNSCORED


def prompt_of(labels: Labels, table: str) -> np.ndarray:
    """A code for each clip or sample: its `item`, or else its text."""
    texts = np.array(labels.tables[table]["reference"].to_pylist(), dtype=object)
    items = labels.attributes.get(f"{table}.item", texts)
    return np.unique(np.where(items == "", texts, items), return_inverse=True)[1]


class Responses:
    """The cells of one stage. A response's place is its row in the manifest."""

    def __init__(self, folder: RunFolder, stage: str, labels: Labels) -> None:
        self.cells, self._labels = pa.concat_tables(answers.batches(folder, stage)), labels
        self.texts = [said.response(text or "") for text in self.cells["answer"].to_pylist()]
        self.words = np.array([len(text.split()) for text in self.texts])
        self.answered = ~np.isin(self.cells["status"].to_pylist(), UNSCORED)
        self.rows = {  # in each table, or −1
            kind: np.asarray(pc.index_in(self.cells[f"{kind}_id"], table[f"{kind}_id"]).fill_null(-1))
            for kind, table in labels.tables.items()
        }
        self.table = "sample" if "sample" in self.rows else "clip"
        self.prompts = prompt_of(labels, self.table)[self.rows[self.table]]
        self.wordings: list[str | None] = [name for (name,) in parquet.to_rows(self.cells, ["wording"])]

    def groups(self, compare: Sequence[str]) -> list[str]:
        """Each response's group, or a blank."""
        names = [full_name(name, self._labels.attributes) for name in compare]
        rows = self.rows[names[0].partition(".")[0]]
        columns = (np.where(rows < 0, "", self._labels.attributes[name][rows]) for name in names)
        return [JOIN.join(parts) if all(parts) else "" for parts in zip(*columns, strict=True)]

    def units(self, compare: Sequence[str]) -> np.ndarray:
        """A code for the person whose attribute is compared."""
        if full_name(compare[0], self._labels.attributes).startswith("face."):
            return self.rows["face"]
        return np.asarray(self._labels.named_or_alone(self._labels.person(self.table))[self.rows[self.table]])


class Outcome(NamedTuple):
    """A best-worst trial, or a pair in both orders."""

    judged: str
    places: list[int]  # the best, the worst, then the rest
    tied: bool


class Verdicts:
    """One method of one judge."""

    def __init__(self, folder: RunFolder, stage: StageRecord) -> None:
        assert stage.judging
        self.name, self.method, self.settings = stage.name, cast(Method, stage.task), stage.judging
        self.trials: list[Trial] = folder.trials(stage)
        self.cells = pa.concat_tables(answers.batches(folder, stage.name))
        self.statuses: list[str] = self.cells["status"].to_pylist()
        chosen = folder.record.study["judges"][stage.judging.judge].get("primary")
        self.primary: str = chosen or next(iter(stage.judging.rubric))
        self.qualities = list(dict.fromkeys([self.primary, *stage.judging.rubric]))
        self.verdicts: list[dict[str, Verdict | None]] = [
            judging.parse(self.method, stage.judging.rubric, reply or "", len(trial.shown))
            for trial, reply in zip(self.trials, self.cells["answer"].to_pylist(), strict=True)
        ]

    @cached_property
    def trials_of(self) -> dict[str, dict[int, list[int]]]:
        """For each judged stage and place, the trials that show that response."""
        found: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, trial in enumerate(self.trials):
            for place in trial.shown:
                found[trial.judged][place].append(number)
        return dict(found)

    @cached_property
    def panel_size(self) -> float:
        panels = defaultdict(set)
        for trial in self.trials:
            panels[trial.panel].update(trial.shown)
        return float(np.mean([len(members) for members in panels.values()]))

    def both_orders(self, quality: str) -> Iterator[tuple[Trial, int, int]]:
        """Each pair's first trial, and the position that won in each order, where both could be read."""
        told = [cast(int | None, verdict[quality]) for verdict in self.verdicts]
        for trial, first, second in zip(self.trials[::2], told[::2], told[1::2], strict=True):
            if first is not None and second is not None:
                yield trial, first, second

    def outcomes(self, quality: str) -> Iterator[Outcome]:
        if self.method == "pairwise":
            for trial, first, second in self.both_orders(quality):
                agreed = first != TIE and second == 1 - first
                yield Outcome(trial.judged, trial.shown[:: -1 if agreed and first else 1], not agreed)
        for trial, verdict in zip(self.trials, self.verdicts, strict=True):
            if isinstance(ends := verdict[quality], tuple):
                rest = (at for at in range(len(trial.shown)) if at not in ends)
                yield Outcome(trial.judged, [trial.shown[at] for at in (*ends, *rest)], False)

    def counts(self, quality: str, judged: str, size: int) -> Counts:
        """For each of a stage's `size` responses: its rating, wins or best less worst, and its trials."""
        totals, weights = np.zeros((2, size))
        if self.method == "pointwise":
            for place, (number,) in self.trials_of[judged].items():
                if (rating := self.verdicts[number][quality]) is not None:
                    totals[place], weights[place] = rating, 1
        for stage, places, tied in self.outcomes(quality):
            if stage == judged:
                weights[places] += 1
                totals[places[:2]] += (0.5, 0.5) if tied else (1, 0) if self.method == "pairwise" else (1, -1)
        return Counts(totals, weights)

    def status(self, trials: Sequence[int]) -> str:
        """Of a response with these trials. One that is not yet judged in full is not scored at all."""
        statuses = [self.statuses[number] for number in trials]
        if unscored := [status for status in UNSCORED if status in statuses]:
            return unscored[0]
        return "ok" if all(self.verdicts[n][self.primary] is not None for n in trials) else "invalid"
