"""Single cells' requests, made in this process by the code that makes them in a run."""

from avgrid.engine.render import Renderer
from avgrid.models.base import Request
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.picture.base import Animator
from avgrid.study.cells.base import Cell
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage


class Remaker:
    def __init__(self, stage: Stage, materials: Materials, media: Media) -> None:
        self._viewer, self._pictures, self._media = stage.viewer, materials.pictures, media
        self._renderer = Renderer(stage, materials, media)
        self._animators: dict[str, Animator] = {}

    def requests(self, scene: list[Cell]) -> list[Request]:
        """For cells that show the same picture. Lip-sync runs on the CPU."""
        cell, motion = scene[0], None
        picture = self._pictures[cell.video]
        if picture.animated and cell.face_id:
            if cell.video not in self._animators:
                self._animators[cell.video] = picture.animator(self._viewer, self._media, "cpu")
            (motion,) = self._animators[cell.video].animate([cell.face_id], cell.item_id)
        return self._renderer.requests(scene, motion)
