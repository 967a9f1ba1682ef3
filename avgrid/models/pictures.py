"""The pictures of a request, for every back end that sends a video as images."""

import numpy as np

from avgrid.models.base import Request
from avgrid.stimuli.media.video import spaced


def pictures(request: Request, most_frames: int) -> list[np.ndarray]:
    """All that the request holds: its image or two, then at most `most_frames` of its frames."""
    images = [image for image in (request.image, request.image2) if image is not None]
    if request.frames is None:
        return images
    return images + [request.frames[index] for index in spaced(len(request.frames), most_frames)]
