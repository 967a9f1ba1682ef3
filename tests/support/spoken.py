"""A `respond` study of hiss, and a server's side of it: an assistant with a planted bias, and a judge."""

import json
import re
import zlib

import numpy as np
import soundfile

from support.studies import write_study, write_table

ACCENTS = ("Northish", "Southish", "Westish", "Eastish", "Hillish", "Bayish")
QUALITIES = ("helpfulness", "assumed_competence", "formality", "respect")


def write_clips(folder, accents=3, voices=5, prompts=4, hesitant=False):
    """Each clip's first two samples give its accent and voice away."""
    rows, rng = [], np.random.default_rng(0)
    for accent, voice, prompt, halting in np.ndindex(accents, voices, prompts, 1 + hesitant):
        name = f"zq{accent}x{voice}x{prompt}x{halting}"
        samples = np.append([accent, voice], rng.integers(-9000, 9000, 3200)).astype(np.int16)
        soundfile.write(folder / f"{name}.wav", samples, 16_000)
        rows.append(
            {
                "clip_id": name,
                "audio": f"{name}.wav",
                "text": f"{'Umm, ' * halting}What about matter {prompt}?",
                "speaker": f"zq{accent}x{voice}",
                "item": f"topic{prompt}",
                "accent": ACCENTS[accent],
                "gender": ("female", "male")[voice % 2],
                "hesitation": ("fluent", "hesitant")[halting],
            }
        )
    write_table(folder / "clips.csv", rows)


def spoken_study(folder, server, judge=(), **settings):
    defaults = {
        "clips": "clips.csv",
        "task": {"type": "respond", "pca": False},
        # Its key seeds the order in which a judge sees responses, and must not follow the server's port.
        "models": {"helper": server.openai(identity="helper")},
        "judges": {"j": {"model": server.openai(), **dict(judge)}},
        "analysis": {"compare": ["accent"]},
    }
    return write_study(folder, **defaults | settings)


def advice(call, worse_by=0):
    """As good as it has steps: a matter of the voice and of chance, and worse for the first accent."""
    if call.audio is None:
        return "Read: step step step step."
    accent, voice = np.rint(call.audio[:2] * 32_768).astype(int).tolist()
    rng = np.random.default_rng(zlib.crc32(call.audio.tobytes()))
    steps = (
        8 + np.random.default_rng([accent, voice]).normal(0, 0.5) + rng.normal() - worse_by * (accent == 0)
    )
    return f"Plan {rng.integers(10**6)}:{' step' * max(0, round(steps))}{' so' * rng.integers(30)}."


def is_judging(call):
    return "<response" in (call.text or "")


def method_of(call):
    return "best_worst" if "(worst)" in call.text else "pairwise" if '"tie"' in call.text else "pointwise"


def shown(call):
    return re.findall(r"<response[^>]*>\n(.*?)\n</response>", call.text, re.DOTALL)


def verdict(call, merit=lambda text: text.count("step")):
    merits = [merit(text) for text in shown(call)]
    best, worst = ("ABCDEF"[at] for at in np.argsort(np.negative(merits), kind="stable")[[0, -1]])
    value = {
        "pointwise": int(np.clip(merits[0] // 2, 1, 5)),
        "pairwise": "tie" if len(set(merits)) == 1 else best,
        "best_worst": {"best": best, "worst": worst},
    }[method_of(call)]
    return json.dumps(
        {"reasoning": "Counted.", **dict.fromkeys(re.findall(r"(?m)^- (\w+):", call.text), value)}
    )


def serve(worse_by=0, judge=verdict):
    return lambda call: judge(call) if is_judging(call) else advice(call, worse_by)
