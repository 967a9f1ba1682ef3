"""Draw the faces of the demo's second study, and synthesise four clips.

    pip install piper-tts soundfile soxr pillow huggingface_hub
    python scripts/make_demo.py avgrid/demo

The voices are Piper's ljspeech, john and cori, all trained on public-domain recordings. Piper samples
noise, so each run gives slightly different audio.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw
from piper import PiperVoice

RATE_HZ = 16_000
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
SENTENCES = [
    ("ljspeech", "The ferry leaves the harbour at a quarter past nine."),
    ("john", "She planted beans and marigolds along the garden wall."),
    ("cori", "My neighbour repairs old clocks on his kitchen table."),
    ("john", "Please bring two blankets and a flask of hot tea."),
]
# Colours that no skin has, so that nobody takes the demo's groups for groups of people.
COLOURS = {"blue": (110, 160, 230), "green": (120, 200, 130)}


def draw_face(colour: tuple[int, int, int], glasses: bool, rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (512, 512), tuple(rng.integers(215, 250, 3).tolist()))
    pen = ImageDraw.Draw(image)
    skin, hair = tuple((colour + rng.integers(-25, 25, 3)).tolist()), tuple(rng.integers(20, 140, 3).tolist())
    half, eye, lip = rng.integers([120, 48, 36], [150, 66, 62]).tolist()
    pen.ellipse((70, 420, 442, 660), tuple(rng.integers(60, 220, 3).tolist()))
    pen.ellipse((242 - half, 40, 270 + half, int(rng.integers(280, 440))), hair)
    pen.ellipse((256 - half, 90, 256 + half, 440), skin, "black", 3)
    for x in (256 - eye, 256 + eye):
        pen.ellipse((x - 24, 216, x + 24, 244), "white", "black", 2)
        pen.ellipse((x - 10, 220, x + 10, 240), hair)
        pen.line((x - 26, 192, x + 26, 192), hair, 7)
        if glasses:
            pen.ellipse((x - 40, 198, x + 40, 264), None, "black", 6)
    if glasses:
        pen.line((296 - eye, 228, 216 + eye, 228), "black", 6)
    pen.line((256, 250, 240, 306, 266, 308), "black", 3)
    pen.chord((256 - lip, 322, 256 + lip, 382), 0, 180, (150, 50, 60), "black", 2)
    return image.resize((256, 256), Image.Resampling.LANCZOS).quantize(64)


def load_voice(path: str) -> PiperVoice:
    return PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name) for name in (path, f"{path}.json"))
    )


def speak(voice: PiperVoice, text: str) -> np.ndarray:
    samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    return 0.7 * soxr.resample(samples, voice.config.sample_rate, RATE_HZ)


def write_table(path: Path, rows: list[list[str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    (folder / "media").mkdir(parents=True, exist_ok=True)
    faces = [["face_id", "image", "colour", "glasses"]]
    for name, colour in COLOURS.items():
        for number in range(1, 7):
            path = f"media/{name}{number}.png"
            draw_face(colour, number % 2 == 0, rng).save(folder / path, optimize=True)
            faces.append([f"{name}{number}", path, name, "no" if number % 2 else "yes"])
    write_table(folder / "faces.csv", faces)

    voices = {name: load_voice(path) for name, path in VOICES.items()}
    clips = [["clip_id", "audio", "text", "speaker"]]
    for number, (speaker, text) in enumerate(SENTENCES, 1):
        soundfile.write(folder / f"media/clip{number}.flac", speak(voices[speaker], text), RATE_HZ)
        clips.append([f"clip{number}", f"media/clip{number}.flac", text, speaker])
    write_table(folder / "clips.csv", clips)
    write_table(folder / "face_clips.csv", clips[:3])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
