"""The cells of a model that hears or sees: items and faces × pictures × sounds × wordings × repeats."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import product

from avgrid import files
from avgrid.models.base import Input
from avgrid.models.services.client import Size
from avgrid.stimuli.items import Item
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.video import frame_count
from avgrid.stimuli.picture.base import Picture
from avgrid.stimuli.sound import Sound
from avgrid.study.cells.base import BLOCK_ITEMS, Cell, Cells, Earlier, cell_key, shuffled
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage
from avgrid.tasks.replies import said

BLOCK_BYTES = 256 << 20  # of lip-synced pictures, on their way to the model
BLOCK_FACES = 512
_BYTES_A_FRAME: dict[Input, int] = {"mouth": 96 * 96, "frames": 96 * 96 * 3, "video": 4096}
_CHARACTERS_A_SECOND = 15  # a guess, for transcripts that do not exist yet

_Shown = tuple[str, str | None, str]  # a video condition, any face's id, and their picture's key
# A noise, any wording, all of a cell's key but its picture's, and the prompt.
_Asked = tuple[str, str | None, str | None, str | None]
_Asking = Callable[[str | None], list[_Asked]]  # of a face


class Grid(Cells):
    def count(self) -> int:
        scenes = self._scenes_an_item().total() * len(self.materials.items)
        return scenes * len(self.materials.sounds) * len(self.stage.asks) * self.stage.repeats

    def _scenes_an_item(self) -> Counter[str]:
        """By video condition."""
        scenes = Counter([NO_VIDEO] if self.stage.faceless else [])
        scenes.update(dict.fromkeys(self.stage.videos, len(self.materials.faces) or 1))
        return scenes

    def blocks(self, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        """First the cells without a picture, and then those with one."""
        item_ids = shuffled({name: item.content for name, item in self.materials.items.items()}, [seed])
        if self.stage.faceless:
            yield from self._blocks_of_items(item_ids, [NO_VIDEO], earlier)
        if self.stage.videos and self.materials.has_samples:
            yield from self._blocks_of_items(item_ids, self.stage.videos, earlier)
        elif self.stage.videos:
            yield from self._blocks_of_faces(item_ids, seed, earlier)

    def _blocks_of_items(
        self, item_ids: list[str], videos: Sequence[str], earlier: Earlier
    ) -> Iterator[list[Cell]]:
        """Many clips or samples a block."""
        for start in range(0, len(item_ids), BLOCK_ITEMS):
            block: list[Cell] = []
            for item_id, video in product(item_ids[start : start + BLOCK_ITEMS], videos):
                item, picture = self.materials.items[item_id], self.materials.pictures[video]
                shown = (video, None, picture.sample_key(item, self.stage.viewer))
                asked = partial(self._asked, item_id, self._depends_on_sound(item, video), earlier)
                block += self._cells(item_id, [shown], asked, "no-face")
            yield block

    def _blocks_of_faces(self, clip_ids: list[str], seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        """One clip with many faces a block."""
        stage, materials = self.stage, self.materials
        images = {name: face.image.sha256 for name, face in materials.faces.items()}
        pictures: dict[tuple[str, str], _Shown] = {
            (video, name): (video, name, materials.pictures[video].face_key(face, stage.viewer))
            for video in stage.videos
            for name, face in materials.faces.items()
        }
        # Conditions that share their lip-sync come together, face by face.
        shared = materials.animations(stage.videos, stage.viewer)
        together = dict.fromkeys(
            shared[video].videos if video in shared else (video,) for video in stage.videos
        )
        drawn = [form for animation in set(shared.values()) for form in animation.forms]
        for clip_id in clip_ids:
            clip = materials.items[clip_id]
            folder, size = clip.content[:16], _faces_a_block(clip, drawn)
            face_ids = shuffled(images, [seed, int(folder, 16)])
            asked = cache(partial(self._asked, clip_id, True, earlier))
            for start in range(0, len(face_ids), size):
                some = product(together, face_ids[start : start + size])
                shown = [pictures[video, face_id] for videos, face_id in some for video in videos]
                yield list(self._cells(clip_id, shown, asked, folder))

    def _depends_on_sound(self, item: Item, video: str) -> bool:
        """A clip always counts, since even a silent video of a face follows it. So does a transcript's."""
        if not item.is_sample or self.stage.upstream:
            return True
        return self.stage.hears and self.materials.pictures[video].plays_sound(item)

    def _asked(
        self, item_id: str, depends_on_sound: bool, earlier: Earlier, face: str | None
    ) -> list[_Asked]:
        stage, item, told = self.stage, self.materials.items[item_id], self._told(item_id, face)
        asked: list[_Asked] = []
        for noise, sound in self.materials.sounds.items():
            heard = sound.key(item) if depends_on_sound else ""
            if stage.upstream is None:
                prompted = stage.prompt is not None
                asked += (
                    (noise, name, key + heard, text[0] if prompted else None) for name, key, text in told
                )
            elif (item_id, noise) in earlier:
                transcript = said.transcript(earlier[item_id, noise], item.text)
                heard += files.digest(transcript)
                # Services reject an empty message, which would drop just the voices that were not recognised.
                asked += (
                    (noise, name, key + heard, transcript.join(text) or "...") for name, key, text in told
                )
            else:
                asked += ((noise, name, None, None) for name, _, _ in told)
        return asked

    def _cells(self, item_id: str, shown: list[_Shown], asked: _Asking, folder: str) -> Iterator[Cell]:
        partition, repeats = self._partition(folder), range(self.stage.repeats)
        clip_id, sample_id = self._clip_and_sample_id(item_id)
        for video, face_id, picture_key in shown:
            for noise, wording, stem, prompt in asked(self._alike_faces.get(face_id or "")):
                for repeat in repeats:
                    key = stem and cell_key(stem + picture_key, repeat)
                    yield Cell(
                        key, partition, noise, video, face_id, clip_id, prompt, sample_id, repeat, wording
                    )

    def calls(self) -> Counter[Size]:
        stage, scenes, sizes = self.stage, self._scenes_an_item(), Counter[Size]()
        # Where a wording tells of faces, every scene has one.
        alike: Mapping[str | None, int] = {**Counter(self._alike_faces.values())} or {None: 0}
        for (item_id, item), (face_id, faces) in product(self.materials.items.items(), alike.items()):
            lengths = self._characters(item_id, face_id).values()
            for characters, (video, count) in product(lengths, scenes.items()):
                if stage.upstream:
                    characters += round(item.samples / RATE_HZ * _CHARACTERS_A_SECOND)
                picture, sounds = self.materials.pictures[video], list(self.materials.sounds.values())
                for sound in sounds if self._depends_on_sound(item, video) else sounds[:1]:
                    size = call_size(stage, item, picture, sound, characters)
                    sizes[size] += (faces or count) * stage.repeats
        return sizes


def _faces_a_block(clip: Item, drawn: Sequence[Input]) -> int:
    bytes_a_face = frame_count(clip.samples) * sum(_BYTES_A_FRAME.get(form, 0) for form in drawn)
    return max(1, min(BLOCK_FACES, BLOCK_BYTES // max(1, bytes_a_face)))


def call_size(stage: Stage, item: Item, picture: Picture, sound: Sound, characters: int) -> Size:
    heard = sound.retimed(item)
    shown = heard if picture.takes_speed(item, stage.viewer, stage.hears) else item
    images, video_s = picture.size(shown, stage.viewer)
    audio_s = heard.samples / RATE_HZ if stage.hears and picture.plays_sound(item) else 0
    if video_s and stage.viewer.audio_beside_video:
        audio_s *= 2
    return Size(characters, images, audio_s, video_s)
