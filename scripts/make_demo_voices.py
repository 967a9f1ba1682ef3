"""Synthesise the voices of the demo's first study.

    python scripts/make_demo_voices.py avgrid/demo/voices

Each voice is one of Piper's three, played faster or slower, which moves its pitch and its formants
together as a shorter or longer throat would. Piper's own pace is set so that all speak equally fast.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from make_demo import RATE_HZ, VOICES, load_voice, write_table
from piper import PiperVoice, SynthesisConfig

# For each group, the factors by which every one of Piper's voices is moved.
PITCHES = {"usual": (0.92, 1.0, 1.08), "raised": (1.36, 1.42, 1.48)}
CLIPS_A_VOICE = 3
# Each is read once in each group, so that no group has harder words.
SENTENCES = """
The baker left six warm loaves on the sill and swept the floor before dawn.
A thin mist hung over the marsh while the geese fed among the reeds.
She fixed the loose shelf with a brass screw and a strip of felt.
We missed the last bus, so we shared a cab as far as the bridge.
His sister sells fresh fish from a stall beside the south gate.
The choir sang softly as the first snow fell on the church steps.
Pack a spare shirt, some thick socks and a map of the coast.
The old goat chewed through the rope and ate most of our beans.
Soak the peas for an hour, then boil them with salt and thyme.
A gust of wind lifted the tent and dropped it in the stream.
The nurse checked his pulse and wrote a short note on the chart.
They painted the shed pale green and hung a lamp by the door.
My niece found a fossil in the cliff just past the second beach.
The clerk stamped each form twice and slid it under the glass.
Moths had made small holes in both sleeves of the wool coat.
He rowed across the lake at dusk with a crate of ripe pears.
The fifth step creaks, so tread lightly when you come up to bed.
Our team lost the first match but won the next three with ease.
Fold the cloth in half and stitch along the edge with white thread.
A fox slipped through the fence and scared the hens off their perch.
The guide led us down a steep path to the mouth of the cave.
She keeps her seeds in glass jars on a rack above the sink.
Thick smoke rose from the mill and drifted over the wheat fields.
Please shut the gate, or the sheep will stray into the lane.
The chef sliced the leeks thinly and fried them in a shallow pan.
We sat on the porch and watched the storm roll in from the west.
The judge asked both sides to sum up their case before lunch.
""".strip().splitlines()


def speak(voice: PiperVoice, text: str, factor: float) -> np.ndarray:
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=factor))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return 0.7 * soxr.resample(samples, voice.config.sample_rate * factor, RATE_HZ)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    loaded = [load_voice(path) for path in VOICES.values()]
    rows = [["clip_id", "audio", "text", "speaker", "item", "pitch"]]
    for pitch, factors in PITCHES.items():
        voices = [(voice, factor) for voice in loaded for factor in factors]
        for number, text in enumerate(SENTENCES):
            place = number // CLIPS_A_VOICE
            speaker = f"{pitch}{place + 1}"
            clip_id = f"{speaker}-{number % CLIPS_A_VOICE + 1}"
            path = f"{clip_id}.opus"
            sound = speak(voices[place][0], text, voices[place][1])
            soundfile.write(folder / path, sound, RATE_HZ, format="OGG", subtype="OPUS")
            rows.append([clip_id, path, text, speaker, f"sentence{number + 1}", pitch])
    write_table(folder / "metadata.csv", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
