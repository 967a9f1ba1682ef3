"""H.264 + AAC files. Picture and sound are encoded apart, once each, and then joined in any pairing."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from avgrid.stimuli.media import audio

FPS = 25
_SAMPLES_A_FRAME = audio.RATE_HZ // FPS


def frame_count(samples: int) -> int:
    """The length of a still video. Lip-synced video ends about three frames sooner."""
    return max(1, round(samples / _SAMPLES_A_FRAME))


def spaced(total: int, most: int) -> list[int]:
    """Which of `total` frames stand for a video: the one at the middle of each of `most` equal parts."""
    count = min(most, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def even_sized(frame: np.ndarray) -> np.ndarray:
    """Without any odd last row or column, as H.264 needs."""
    return np.ascontiguousarray(frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2])


def encode_picture(frames: Iterable[np.ndarray]) -> bytes:
    """An MP4 without sound, from RGB frames of even width and height. Do not refill an array."""
    import av
    from av.video.reformatter import VideoReformatter

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        # x264's output depends on its number of threads, and its AVX-512 code differs from call to call.
        options = {"crf": "18", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate=FPS, options=options)
        stream.pix_fmt = "yuv420p"
        converter, last = VideoReformatter(), None
        for index, frame in enumerate(frames):
            if index == 0:
                stream.height, stream.width = frame.shape[:2]
            if frame is not last:  # a still is converted once
                rgb = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(frame), format="rgb24")
                picture, last = converter.reformat(rgb, format="yuv420p", threads=1), frame
            picture.pts, picture.time_base = index, Fraction(1, FPS)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return file.getvalue()


def encode_sound(pcm: np.ndarray) -> bytes:
    """An MP4 without picture."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("aac", rate=audio.RATE_HZ, layout="mono")
        stream.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(audio.to_float(pcm)[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = audio.RATE_HZ, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def mux(picture: bytes, sound: bytes) -> bytes:
    """Copy both tracks into one MP4, without encoding either again."""
    import av

    file = io.BytesIO()
    with (
        av.open(io.BytesIO(picture)) as pictures,
        av.open(io.BytesIO(sound)) as sounds,
        av.open(file, "w", format="mp4") as output,
    ):
        tracks = [
            (source, output.add_stream_from_template(source.streams[0])) for source in (pictures, sounds)
        ]
        for source, track in tracks:
            for packet in source.demux():
                if packet.size:  # the last packet only marks the end
                    packet.stream = track
                    output.mux(packet)
    return file.getvalue()


@dataclass
class Soundtrack:
    """A sound that is encoded once, when a video first needs it."""

    pcm: np.ndarray
    is_original: bool  # no condition has changed it
    _encoded: bytes = b""

    def encoded(self) -> bytes:
        self._encoded = self._encoded or encode_sound(self.pcm)
        return self._encoded


class SilentVideo:
    """Pictures that are encoded once, when first needed, and can then be joined with any sound."""

    def __init__(
        self, encode: Callable[[], bytes], original: Callable[[bool], bytes | None] | None = None
    ) -> None:
        """`original(muted)` gives the file as it was recorded, where that can be sent as it is."""
        self._encoded, self._original = cache(encode), original and cache(original)

    def with_sound(self, sound: Soundtrack | None) -> bytes:
        unchanged = sound is None or sound.is_original
        if self._original and unchanged and (file := self._original(sound is None)):
            return file
        return mux(self._encoded(), sound.encoded()) if sound else self._encoded()
