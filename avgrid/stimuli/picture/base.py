"""What a picture is, and the one that shows nothing."""

from collections.abc import Callable, Sequence, Set
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from avgrid import files
from avgrid.nets.tuning import Tunable
from avgrid.stimuli.condition import Condition
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.media.video import FPS

_RECIPE = 1  # raise it only if the pictures were wrong: it makes every user's answers stale

Form = Literal["image", "frames", "mouth", "video"]  # in which a model can take a picture
Visuals = dict[str, Any]  # the fields of a request that show a picture, but with a `SilentVideo` as "video"


class Viewer(NamedTuple):
    """What a picture must know of the model that it is shown to."""

    forms: Set[Form]  # only these are made
    sees_motion: bool  # whether any of them is more than one image
    most_frames: int
    hears_audio: bool  # whether a sound comes as audio, and not only inside a video
    audio_beside_video: bool  # some servers drop a video's sound, and then a study asks for both
    key_recipe: Callable[[Set[Any]], int]  # see `Model.key_recipe`


class Motion(NamedTuple):
    """An animated face on its way to the model's pool, in the smallest forms that serve, as flat bytes."""

    patches: Any = None  # frames × 96 × 96 × 3: a tenth of the size of whole frames
    mouth: Any = None  # frames × 96 × 96
    track: Any = None  # H.264


class Animator(Tunable, Protocol):
    """The part of a picture's rendering that runs in a GPU pool of its own."""

    lipsync: Any  # the network, whose `frames_at_once` the engine fits to the GPU's memory

    def animate(self, face_ids: Sequence[str], clip_id: str) -> list[Motion]: ...

    def forget_faces(self) -> None: ...


class Picture(Condition):
    """A new kind needs its own `type`, a way to render, and its name in `AnyPicture` in study/spec.py."""

    type: str

    moves: ClassVar[bool] = False
    animated: ClassVar[bool] = False  # it has an `animator`, which redraws a face within its box

    def needed_table(self) -> Literal["faces", "samples"] | None:
        """None if it can show either."""
        return None

    def keeps_sound(self) -> bool:
        return True

    def plays_sound(self, item: Item) -> bool:
        return bool(item.samples) and self.keeps_sound()

    def needs_landmarks(self) -> bool:
        """Whether it does in every form, and not only for mouth crops."""
        return False

    def lost_on(self, forms: Set[str], hears: bool) -> str | None:
        """Why a model that gets these forms would not meet the condition that is named, if it would not."""
        return None

    def takes_speed(self, item: Item, viewer: Viewer, hears: bool) -> bool:
        """Whether it keeps pace with the sound. It may only where the sound's key is in the cell's."""
        moving = bool(self.forms(item, viewer) - {"image"})
        return moving and (not item.is_sample or (hears and self.plays_sound(item)))

    def sample_form(self, columns: Set[str], accepted: Set[str]) -> Form | None:
        """The fullest form that a model accepts of samples that have files in these columns."""
        forms: list[Form] = ["video", "mouth", "frames"] if self.moves and "video" in columns else []
        if columns & {"image", "video"}:
            forms.append("image")
        return next((form for form in forms if form in accepted), None)

    def forms(self, item: Item, viewer: Viewer) -> Set[Form]:
        """A face is given in all the forms that a model takes, and a sample in one."""
        if not item.is_sample:
            return viewer.forms
        form = self.sample_form(item.media.keys(), viewer.forms)
        return {form} if form else set()

    def size(self, item: Item, viewer: Viewer) -> tuple[int, float]:
        """The number of images and the seconds of video that a service would be sent."""
        forms, images = self.forms(item, viewer), 0
        if "image" in forms:
            images += 2 if "image2" in item.media else 1
        if "frames" in forms:
            images += min(viewer.most_frames, max(1, round(item.duration_s * FPS)))
        return images, item.duration_s if "video" in forms else 0

    def face_key(self, face: Face, viewer: Viewer) -> str:
        """Landmarks enter only where they shape the picture, so that adding a model bills no other."""
        landmarks = face.geometry.landmarks if "mouth" in viewer.forms or self.needs_landmarks() else None
        parts = {"image": face.image.sha256, "landmarks": landmarks, "wav2lip": None}
        return self._key(parts | self.face_key_parts(face), viewer, viewer.forms, with_sound=True)

    def face_key_parts(self, face: Face) -> dict[str, Any]:
        """What shapes the picture, besides the photograph and the settings that are keyed by default."""
        return {}

    def sample_key(self, sample: Item, viewer: Viewer) -> str:
        (form,) = forms = self.forms(sample, viewer)
        parts = {
            "files": {column: file.sha256 for column, file in sample.media.items() if column != "audio"},
            "part": [sample.start_s, sample.end_s] if "video" in sample.media else None,
            "form": "video and audio" if form == "video" and viewer.audio_beside_video else form,
            "frames": viewer.most_frames if form == "frames" else None,
            "detector": sample.detector.identity if sample.detector and form == "mouth" else None,
        }
        if self.needs_landmarks():  # a video's are found frame by frame
            parts["landmarks"] = sample.detector.identity if sample.detector else sample.landmarks
        return self._key(parts | self.sample_key_parts(sample, form), viewer, forms, self.plays_sound(sample))

    def sample_key_parts(self, sample: Item, form: Form) -> dict[str, Any]:
        return {}

    def effect_keys(self) -> list[dict[str, Any]]:
        return []

    def _key(self, parts: dict[str, Any], viewer: Viewer, forms: Set[Form], with_sound: bool) -> str:
        sent = {*forms, "audio"} if with_sound and viewer.hears_audio else forms
        if models_recipe := viewer.key_recipe(sent):
            parts["model's recipe"] = models_recipe
        if effects := self.effect_keys():
            parts["effects"] = effects
        return files.digest({"recipe": _RECIPE} | parts | self._keyed_settings)

    def network_key(self) -> str:
        """Animated pictures with equal keys share an animator, and each face's `Motion`."""
        raise NotImplementedError

    def drawn_forms(self, viewer: Viewer, speeds: Set[float]) -> Set[Form]:
        """What the animator must make, for `render_face` to serve the viewer at these speeds."""
        raise NotImplementedError

    def animator(self, viewer: Viewer, media: Media, device: str, drawn: Set[Form] | None = None) -> Animator:
        """By default it draws what this picture needs at any speed."""
        raise NotImplementedError

    def render_face(
        self, face_id: str, clip: Item, viewer: Viewer, media: Media, motion: Motion | None, speed: float = 1
    ) -> Visuals:
        """In each of the viewer's forms. `motion` is what the `animator` made, if there is one."""
        raise NotImplementedError

    def render_sample(self, sample: Item, viewer: Viewer, speed: float = 1) -> Visuals:
        raise NotImplementedError


class NoVideo(Picture):
    type: Literal["none"]

    def forms(self, item: Item, viewer: Viewer) -> Set[Form]:
        return set()

    def sample_key(self, sample: Item, viewer: Viewer) -> str:
        return ""
