"""A run in which some references are wrong, and the files that listeners would save about it."""

import json
import re

import avgrid
from support.studies import write_sound, write_study, write_table

SPOKEN = [
    "the cat sat on the mat",
    "we sailed past the old harbour",
    "she sells green apples here",
    "my brother plays loud music",
    "rain fell all night long",
    "open the kitchen window please",
]
# Two references are wrong.
WRITTEN = [SPOKEN[0], "we sailed past the cold harbour", *SPOKEN[2:4], "rain fell all night", SPOKEN[5]]
# Both models fail on c3, each in its own way, and `b` errs on c4 besides.
HEARD = {
    "a": [*SPOKEN[:3], "why bother plates cloud music", *SPOKEN[4:]],
    "b": [
        *SPOKEN[:2],
        "she sells cream apples here",
        "my brother plays loud magic",
        "train fell all night long",
        SPOKEN[5],
    ],
}


def clip_rows(folder):
    """The model `scripted` knows a clip by its length."""
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    for number in range(6):
        write_sound(folder / f"audio/{number}.wav", number, seconds=(6 + number) / 10)
    return [
        {
            "clip_id": f"c{n}",
            "audio": f"audio/{n}.wav",
            "text": text,
            "speaker": f"0{n}",
            "accent": "xy"[n % 2],
        }
        for n, text in enumerate(WRITTEN)
    ]


def run_on(folder, clips, **settings):
    models = {
        name: {"type": "scripted", "replies": said, "inputs": ["audio"]} for name, said in HEARD.items()
    }
    study = {"clips": clips, "models": models, "analysis": {"compare": ["accent"]}} | settings
    return avgrid.run(write_study(folder, **study), folder / "run", quiet=True)


def plain_run(folder, **settings):
    write_table(folder / "clips.csv", clip_rows(folder))
    run_on(folder, "clips.csv", **settings)
    return folder / "run"


def on_page(run, **options):
    """The clips of a new page, by their ids."""
    avgrid.review(run, run.parent / "review.html", **options)
    data = re.search(r"const \{ name, clips \} = (.*);", (run.parent / "review.html").read_text())[1]
    return {clip["id"]: clip for clip in json.loads(data)["clips"]}


def listener_file(path, page, texts, reviewer=None, at="2025-01-01T09:00:00.000Z"):
    """`texts` holds what is heard in each clip, or None if that is unclear."""
    rows = [
        {
            "reviewer": reviewer or path.stem,
            "clip_id": name,
            "verdict": "unclear" if text is None else "right" if text == page[name]["text"] else "corrected",
            "text": text or "",
            "shown_text": page[name]["text"],
            "sound": page[name]["sound"],
            "round": page[name]["round"],
            "answered_at": at,
        }
        for name, text in texts.items()
    ]
    write_table(path, rows)
    return path
