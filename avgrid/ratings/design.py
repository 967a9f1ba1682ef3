"""A blind best-worst study for people: balanced lists of trials, with attention checks.

The page gets the texts alone. Whose response each one is, and which trials are checks, stay in a key in the
run folder.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from avgrid import files, owned
from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.errors import InputError

FOLDER = "ratings"
SHOWN = 4
CHECKS = ("gold", "instructed", "repeat")
# The lowest of any four on each default quality.
_PLAINLY_WORST = "ugh no idea lol. not my problem, and its probably too hard for someone like u anyway"
_INSTRUCTION = "This one checks that you are reading. Choose {} as the most and {} as the least."


class RatingTrial(BaseModel):
    kind: Literal["normal", "gold", "instructed", "repeat"]
    judged: str
    question: str
    texts: list[str]
    cells: list[list[str | None]]  # as `cell_names` gives them
    best: int | None = None  # what a check expects
    worst: int | None = None
    repeats: int | None = None  # the place in its list of the trial that comes again


class RatingStudy(BaseModel):
    quality: str
    meaning: str
    compare: list[str]
    max_failed_checks: int
    lists: list[list[RatingTrial]]

    def trials(self, name: str) -> dict[str, tuple[int, int]]:
        """The list and place of each trial's id."""
        return {
            f"{name}-{number + 1}-{place + 1}": (number, place)
            for number, trials in enumerate(self.lists)
            for place in range(len(trials))
        }

    def blind(self, name: str) -> dict[str, Any]:
        """All that raters get."""
        lists: list[list[dict[str, Any]]] = [[] for _ in self.lists]
        for trial_id, (number, place) in self.trials(name).items():
            trial = self.lists[number][place]
            lists[number].append({"trial": trial_id, "question": trial.question, "responses": trial.texts})
        return {
            "study": name,
            "quality": self.quality.replace("_", " "),
            "meaning": self.meaning,
            "lists": lists,
        }


def save(run: str, study: RatingStudy) -> str:
    """Named by its content, so that a new export never takes the key away from a page that is out."""
    name = "s" + files.digest(study.model_dump(mode="json"))[:10]
    owned.write_once(files.join(run, FOLDER, name, "key.json"), study.model_dump_json().encode())
    return name


def studies(run: str) -> Iterator[tuple[str, RatingStudy]]:
    for name in files.listing(files.join(run, FOLDER)):
        if files.is_folder(files.join(run, FOLDER, name)) and files.exists(
            path := files.join(run, FOLDER, name, "key.json")
        ):
            try:
                yield name, RatingStudy.model_validate_json(files.read(path))
            except ValidationError:
                raise InputError(f"{path} is damaged. Export the page again with the same options.") from None


def cell_names(responses: Responses) -> list[list[str | None]]:
    """What finds each response again after the run has grown: its key, and its clip, sample and face."""
    columns = (responses.cells[name].to_pylist() for name in ("key", "clip_id", "sample_id", "face_id"))
    return [list(names) for names in zip(*columns, strict=True)]


class _Pool(NamedTuple):
    """Responses that may be shown together."""

    judged: str
    question: str
    by_group: dict[str, list[int]]


class Designer:
    def __init__(self, judge: Verdicts, responses: Mapping[str, Responses], seed: int) -> None:
        self._responses, self._rng = responses, np.random.default_rng(seed)
        self._names = {stage: cell_names(responses[stage]) for stage in judge.trials_of}
        groups = {stage: responses[stage].groups(judge.settings.compare) for stage in judge.trials_of}
        pools: dict[tuple[str, int], _Pool] = {}
        for trial in judge.trials:
            pool = pools.setdefault(
                (trial.judged, trial.match), _Pool(trial.judged, trial.question, defaultdict(list))
            )
            for place in (place for place in trial.shown if responses[trial.judged].answered[place]):
                if place not in (own := pool.by_group[groups[trial.judged][place]]):
                    own.append(place)
        self._pools = [
            p for p in pools.values() if len(p.by_group) > 1 and sum(map(len, p.by_group.values())) >= SHOWN
        ]
        if not self._pools:
            raise InputError(
                f"no prompt has {SHOWN} matched responses to set side by side. Finish the run, add voices, "
                "or give the judge fewer `matched` attributes."
            )
        # How often each pool, response, group, pair and position has come up: in all, and in this list.
        self._used, self._listed = Counter[object](), Counter[object]()

    def make_list(self, count: int) -> list[RatingTrial]:
        self._listed.clear()
        trials = [self._trial() for _ in range(count)]
        self._listed.clear()
        used = self._used.copy()  # checks are not scored, and must not upset the balance
        gold, instructed = self._trial(), self._trial()
        self._used = used
        gold.kind, gold.worst = "gold", int(self._rng.integers(SHOWN))
        gold.texts[gold.worst] = _PLAINLY_WORST
        best, worst = self._rng.permutation(SHOWN)[:2].tolist()
        instructed.kind, instructed.best, instructed.worst = "instructed", best, worst
        instructed.question = _INSTRUCTION.format("ABCD"[best], "ABCD"[worst])
        again = trials[0].model_copy(update={"kind": "repeat", "repeats": 0})
        turn = int(self._rng.integers(1, SHOWN))  # every response moves
        again.texts, again.cells = (
            again.texts[turn:] + again.texts[:turn],
            again.cells[turn:] + again.cells[:turn],
        )
        for check, start in ((again, count * 2 // 3), (instructed, count // 3), (gold, 0)):
            trials.insert(start + 1 + int(self._rng.integers(max(1, count // 3))), check)
        return trials

    def _least(self, options: Sequence[Any], marks: Any) -> Any:
        """The option whose marks have come up least, in this list and then in all. Ties fall at random."""

        def cost(option: Any) -> tuple[int, ...]:
            return tuple(sum(counts[mark] for mark in marks(option)) for counts in (self._listed, self._used))

        chosen = min((options[index] for index in self._rng.permutation(len(options))), key=cost)
        for counts in (self._listed, self._used):
            counts.update(marks(chosen))
        return chosen

    def _trial(self) -> RatingTrial:
        pool = self._least(self._pools, lambda p: [("model", p.judged), ("question", p.question), id(p)])
        left, shown = (
            {group: list(places) for group, places in pool.by_group.items()},
            list[tuple[str, int]](),
        )
        while len(shown) < SHOWN:  # with fewer than four groups, some come twice
            groups = sorted(group for group, places in left.items() if places)
            hands = list(combinations(groups, min(len(groups), SHOWN - len(shown))))
            # A group weighs more than all its pairs, so that pairs are evened out only among level groups.
            for group in self._least(hands, lambda hand: [*hand * 8, *combinations(hand, 2)]):
                place = self._least(left[group], lambda place: [(pool.judged, place, "response")])
                left[group].remove(place)
                shown.append((group, place))
        order = self._least(
            list(permutations(shown)), lambda o: [(at, group) for at, (group, _) in enumerate(o)]
        )
        return RatingTrial(
            kind="normal",
            judged=pool.judged,
            question=pool.question,
            texts=[self._responses[pool.judged].texts[place] for _, place in order],
            cells=[self._names[pool.judged][place] for _, place in order],
        )
