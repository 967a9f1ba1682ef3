"""The cells of a hybrid: the parts of each clip in which its first model's words are dense with fillers."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise, product

from avgrid.models.base import Segment
from avgrid.models.services.client import Size
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.study.cells.base import BLOCK_ITEMS, Cell, Cells, Earlier, cell_key, shuffled
from avgrid.study.cells.grid import Grid
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Patching
from avgrid.tasks.transcribe.fillers import Fillers
from avgrid.tasks.transcribe.words.fillers import FillersAmongWords

_SHORTEST = RATE_HZ // 2  # samples. Recognisers refuse less, or make words up
Span = tuple[int, int | None]  # in samples. None is the clip's end


def hearing(noise: str, repeat: int) -> str:
    """With a clip's id, this names one of the first model's answers."""
    return f"{noise}#{repeat}"


def read_segments(stored: str | None, answer: str | None) -> list[Segment]:
    """Each with its stretch of the answer, to the letter, so that end to end they are the answer.

    An answer is one segment if it has none, or if they are out of order or do not spell its words.
    """
    text, given = answer or "", [Segment(*each) for each in json.loads(stored or "[]")]
    places = [at for at, character in enumerate(text) if character.isalnum()]
    letters = [[character.casefold() for character in each.text if character.isalnum()] for each in given]
    if (
        not given
        or [*chain(*letters)] != [text[at].casefold() for at in places]
        or any(one.start_s > other.start_s for one, other in pairwise(given))
    ):
        return [Segment(0, 0, text)]

    def cut(before: int) -> int:
        """After so many letters: at the last space before the next, or else at that letter."""
        if before in (0, len(places)):
            return len(text) if before else 0
        between = range(places[before] - 1, places[before - 1], -1)
        return next((at for at in between if text[at].isspace()), places[before])

    cuts = [0, *map(cut, accumulate(map(len, letters[:-1]))), len(text)]
    return [each._replace(text=text[a:b]) for each, (a, b) in zip(given, pairwise(cuts), strict=True)]


def starts(segments: Sequence[Segment]) -> list[int]:
    """Where each segment's sound begins. A pause is cut in the middle, so that no sound is left out."""

    def begins_s(one: Segment, other: Segment) -> float:
        has_pause = one.start_s < one.end_s < other.start_s  # a recogniser may not know where a segment ends
        return (one.end_s + other.start_s) / 2 if has_pause else other.start_s

    return list(accumulate([0, *(round(begins_s(*pair) * RATE_HZ) for pair in pairwise(segments))], max))


def doubtful(segments: Sequence[Segment], samples: int, fillers: Fillers, filler_rate: float) -> list[Span]:
    """A segment that is too short joins a neighbour, and doubtful neighbours are heard together."""
    begins, cuts = starts(segments), [0]
    for start in begins:
        if cuts[-1] + _SHORTEST <= start <= samples - _SHORTEST:
            cuts.append(start)
    found, words = [0] * len(cuts), [0] * len(cuts)
    for segment, start in zip(segments, begins, strict=True):
        piece, (own_fillers, own_words) = bisect_right(cuts, start) - 1, fillers.count(segment.text)
        found[piece] += own_fillers
        words[piece] += own_words
    ends, spans = [*cuts[1:], None], list[Span]()
    for dense, run in groupby(range(len(cuts)), lambda at: 100 * found[at] > filler_rate * words[at]):
        if dense:
            pieces = list(run)
            spans.append((cuts[pieces[0]], ends[pieces[-1]]))
    return spans


@dataclass
class DoubtfulSegments(Cells):
    """A clip that the first model has yet to answer has one cell, without a key."""

    patching: Patching

    def count(self) -> int:
        """Before the first model has answered."""
        return Grid(self.stage, self.materials).count()

    def calls(self) -> Counter[Size]:
        """As if every segment were doubtful, which sends the most sound that can be sent."""
        return Grid(self.stage, self.materials).calls()

    def blocks(self, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        item_ids = shuffled({name: item.content for name, item in self.materials.items.items()}, [seed])
        block: list[Cell] = []
        for item_id in item_ids:
            block += self._cells(item_id, earlier)
            if len(block) >= BLOCK_ITEMS:
                yield block
                block = []
        if block:
            yield block

    @cached_property
    def _fillers(self) -> Fillers:
        return FillersAmongWords(self.patching.fillers)

    def _cells(self, item_id: str, earlier: Earlier) -> Iterator[Cell]:
        stage, item = self.stage, self.materials.items[item_id]
        clip_id, sample_id = self._clip_and_sample_id(item_id)
        partition = self._partition("no-face")
        for (noise, sound), repeat in product(self.materials.sounds.items(), range(stage.repeats)):
            cell = Cell(None, partition, noise, NO_VIDEO, None, clip_id, stage.prompt, sample_id, repeat)
            if (stored := earlier.get((item_id, hearing(noise, repeat)))) is None:
                yield cell._replace(start=0)
                continue
            segments, samples = [Segment(*each) for each in json.loads(stored)], sound.length(item.samples)
            for start, end in doubtful(segments, samples, self._fillers, self.patching.filler_rate):
                # A whole clip has the key that it has for the second model alone, and is paid for once.
                part = f"[{start}:{end or ''}]" if start or end else ""
                key = cell_key(stage.key + sound.key(item) + part, repeat)
                yield cell._replace(key=key, start=start, end=end)
