"""Video files for services, beside one ffmpeg call a cell."""

import io
import shutil
import subprocess
from collections.abc import Iterator

import av
import numpy as np
import soundfile
from PIL import Image

from avgrid.stimuli.face import lipsync
from avgrid.stimuli.media import video
from benchmarks.support import Bench, Figure, Unavailable, studies, timed

_CODECS = "-c:v libx264 -crf 18 -preset veryfast -pix_fmt yuv420p -c:a aac -b:a 64k"  # as the product's


def _speaking(image: np.ndarray, frames: int) -> list[np.ndarray]:
    """Stands for Wav2Lip's patches, which neither side is timed on: the lower half of the face moves."""
    x1, y1, x2, y2 = studies.BOX
    face = np.array(Image.fromarray(image[y1:y2, x1:x2]).resize((96, 96)))
    shifts = np.rint(4 * np.sin(np.arange(frames))).astype(int)
    return [np.concatenate([face[:48], np.roll(face[48:], shift, axis=0)]) for shift in shifts]


def _frames_in(file: bytes) -> int:
    with av.open(io.BytesIO(file)) as container:
        assert len(container.streams.audio) == 1
        return container.streams.video[0].frames


def run(bench: Bench) -> Iterator[Figure]:
    if not shutil.which("ffmpeg"):
        raise Unavailable("the baseline needs the ffmpeg program")
    faces, seconds = bench.size("faces", 10, 1), bench.size("seconds", 5.6, 0.4)
    sounds = [studies.sound(seed, seconds) for seed in range(bench.size("noises", 2, 2))]
    count, folder = video.frame_count(len(sounds[0])), bench.folder
    images = [studies.photograph(seed) for seed in range(faces)]
    patches = [_speaking(image, count) for image in images]
    for n, pcm in enumerate(sounds):
        soundfile.write(folder / f"{n}.wav", pcm, studies.RATE_HZ)

    def videos() -> Iterator[tuple[Iterator[np.ndarray] | None, np.ndarray]]:
        for image, drawn in zip(images, patches, strict=True):
            yield lipsync.paste(image, studies.BOX, drawn), image
            yield None, image

    def ours() -> list[bytes]:
        tracks = [video.encode_sound(pcm) for pcm in sounds]
        pictures = (video.encode_picture(frames or [image] * count) for frames, image in videos())
        return [video.mux(picture, track) for picture in pictures for track in tracks]

    def theirs() -> list[bytes]:
        files = []
        for frames, image in videos():
            raw = b"".join(frame.tobytes() for frame in frames or [image])
            source = f"-f rawvideo -pix_fmt rgb24 -s {image.shape[1]}x{image.shape[0]} -r 25 -i -"
            held = "" if frames else f"-vf format=yuv420p,loop={count - 1}:1"
            for n in range(len(sounds)):
                command = f"ffmpeg -v error -y {source} -i {n}.wav {held} {_CODECS} cell.mp4"
                subprocess.run(command.split(), input=raw, cwd=folder, check=True)
                files.append((folder / "cell.mp4").read_bytes())
        return files

    (our_s, our_files), (their_s, their_files) = timed(ours), timed(theirs)
    assert {_frames_in(file) for file in our_files + their_files} == {count}
    sizes = [sum(map(len, files)) / len(files) / 1000 for files in (our_files, their_files)]
    yield Figure(
        f"{len(our_files)} files of {seconds} s: lip-synced and still, {len(sounds)} noise levels",
        len(our_files) / our_s,
        "files/s",
        beside="one ffmpeg call a cell, with the same codec settings",
        baseline=len(their_files) / their_s,
        at_least=3,
        note=f"one thread against all of ffmpeg's; {sizes[0]:.0f} and {sizes[1]:.0f} kB a file",
    )
