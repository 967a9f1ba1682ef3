"""The stages that are given only text: a text control, and a judge."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from avgrid import files
from avgrid.models.base import grouped
from avgrid.models.services.client import Size
from avgrid.study.cells.base import BLOCK_ITEMS, Cell, Cells, Earlier, cell_key, shuffled
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Judging
from avgrid.tasks.respond import judging

_BLOCK_TRIALS = 512
_CHARACTERS_A_RESPONSE = 1200  # a guess, for responses that do not exist yet


class TextControl(Cells):
    """The items' words in writing. The cells of one text share a block, and a key if their prompts agree."""

    def count(self) -> int:
        stage = self.stage
        return len(self.materials.items) * len(self.materials.sounds) * len(stage.asks) * stage.repeats

    def blocks(self, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        texts = {name: item.text for name, item in self.materials.items.items()}
        by_text = grouped(shuffled(texts, [seed]), texts.__getitem__)
        for start in range(0, len(by_text), BLOCK_ITEMS):
            names = [name for alike in by_text[start : start + BLOCK_ITEMS] for name in alike]
            yield [cell for name in names for cell in self._cells(name, texts[name])]

    def _cells(self, item_id: str, text: str) -> Iterator[Cell]:
        stage, partition = self.stage, self._partition("text")
        clip_id, sample_id = self._clip_and_sample_id(item_id)
        words = files.digest(text)
        asked = [(name, key + words, text.join(pieces)) for name, key, pieces in self._told(item_id)]
        for noise, (wording, stem, prompt), repeat in product(
            self.materials.sounds, asked, range(stage.repeats)
        ):
            key = cell_key(stem, repeat)
            yield Cell(key, partition, noise, NO_VIDEO, None, clip_id, prompt, sample_id, repeat, wording)

    def calls(self) -> Counter[Size]:
        lengths = {
            (item.text, told): characters + len(item.text)
            for name, item in self.materials.items.items()
            for told, characters in self._characters(name).items()
        }
        return Counter(Size(length) for length in lengths.values() for _ in range(self.stage.repeats))


@dataclass
class JudgeTrials(Cells):
    """A cell for each trial, in order. One item's share a block, so that one that recurs is paid for once."""

    judging: Judging

    def count(self) -> int:
        return len(self.judging.trials)

    def blocks(self, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        _, method, rubric, _, trials = self.judging
        schema = json.dumps(self.stage.json_schema) if self.stage.json_schema else ""
        block: list[Cell] = []
        for before, trial in zip([trials[0], *trials], trials, strict=False):
            if len(block) >= (_BLOCK_TRIALS if trial.item == before.item else BLOCK_ITEMS):
                yield block
                block = []
            key = prompt = None
            if all((trial.judged, place) in earlier for place in trial.shown):
                texts = [earlier[trial.judged, place] for place in trial.shown]
                prompt = judging.prompt(method, rubric, trial.question, texts)
                key = cell_key(self.stage.key + files.digest([prompt, schema]), 0)
            block.append(Cell(key, self._partition(method), "", NO_VIDEO, None, None, prompt))
        yield block

    def calls(self) -> Counter[Size]:
        prompt = len(self.stage.prompt or "")
        return Counter(
            Size(prompt + len(trial.question) + _CHARACTERS_A_RESPONSE * len(trial.shown))
            for trial in self.judging.trials
        )
