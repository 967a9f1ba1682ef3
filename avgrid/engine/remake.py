"""Single cells' requests, made in this process by the code that makes them in a run."""

from functools import lru_cache

from avgrid.engine.render import Renderer
from avgrid.models.base import Request
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.picture.base import Animator, Motion
from avgrid.study.cells.base import Cell
from avgrid.study.materials import Animation, Materials
from avgrid.study.stages import Stage


class Remaker:
    def __init__(self, stage: Stage, materials: Materials, media: Media) -> None:
        self._viewer, self._pictures, self._media = stage.viewer, materials.pictures, media
        self._renderer = Renderer(stage, materials, media)
        self._animations = materials.animations(stage.videos, stage.viewer)
        self._animators: dict[Animation, Animator] = {}
        self._motion = lru_cache(maxsize=len(self._animations))(self._animate)

    def requests(self, scene: list[Cell]) -> list[Request]:
        """For cells that show the same picture. Lip-sync runs on the CPU."""
        cell = scene[0]
        animation = self._animations.get(cell.video)
        motion = self._motion(animation, cell.face_id, cell.item_id) if animation and cell.face_id else None
        return self._renderer.requests(scene, motion)

    def _animate(self, animation: Animation, face_id: str, clip_id: str) -> Motion:
        if animation not in self._animators:
            picture = self._pictures[animation.videos[0]]
            self._animators[animation] = picture.animator(self._viewer, self._media, "cpu", animation.forms)
        return self._animators[animation].animate([face_id], clip_id)[0]
