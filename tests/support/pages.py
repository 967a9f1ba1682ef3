"""Tables whose reports are hard to lay out: long labels, many columns, many rows and many cells."""

import shutil
import subprocess
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import avgrid
from support.transcripts import analyzed, faces, speakers

WORST = "American Indian or Alaska Native"
CENSUS = [
    WORST,
    "Native Hawaiian or Other Pacific Islander",
    "Black or African American",
    "Middle Eastern or North African",
]
MODELS = ["openai/whisper-large-v3-turbo", "nvidia/parakeet-tdt-0.6b-v2"]


def crossed_with_census_labels(folder):
    """Two models, in quiet and in noise. The first serves `WORST` worse."""
    rows = []
    for seed, (model, noise) in enumerate(product(MODELS, ["clean", "restaurant babble at -5 dB"])):
        rates = dict.fromkeys(CENSUS, 0.1) | {WORST: 0.3 if model == MODELS[0] else 0.1}
        rows += faces(rates, size=12, clips=5, words=40, seed=seed, model=model, noise=noise)
    for row in rows:
        row |= {"race": row.pop("group"), "gender": ["female", "male"][int(row["face"][-1]) % 2]}
    analyzed(folder, rows, compare=["race", "gender", ["race", "gender"]])
    return folder / "out"


def of_270_rows(folder):
    """Only the last row of the report, site 89 under model m2, has a gap."""
    rows = []
    for seed, (model, site) in enumerate(product(["m0", "m1", "m2"], range(90))):
        rates = {WORST: 0.6 if seed == 269 else 0.1, CENSUS[1]: 0.1}
        some = speakers(
            rates, size=16 if site == 89 else 5, clips=1, seed=seed, model=model, site=f"s{site:02}"
        )
        rows += [row | {name: f"{site} {row[name]}" for name in ("speaker", "clip")} for row in some]
    analyzed(folder, rows, within=["site"])
    return folder / "out"


def of_a_million_cells(folder):
    rng = np.random.default_rng(0)
    condition, face, clip = np.unravel_index(np.arange(1_000_000), (4, 500, 500))
    vocabulary = ["".join(rng.choice([*"bdfgklmnprst"], 6)) for _ in range(5_000)]
    said = [" ".join(rng.choice(vocabulary, 12)) for _ in range(500)]
    # 10 transcripts a clip, of which the worst, and so the ones that the page keeps, are long.
    more = [" ".join(vocabulary[n : n + (n % 10) ** 3 // 6]) for n in range(5_000)]
    heard = [f"{said[n // 10][7 * (n % 10 % 4) :]} {more[n]}" for n in range(5_000)]
    table = {
        "face": face,
        "clip": clip,
        "race": pa.array(CENSUS).take(face % 4),
        "gender": pa.array(["female", "male"]).take(face // 4 % 2),
        "model": pa.array(MODELS).take(condition // 2),
        "noise": pa.array(["clean", "babble"]).take(condition % 2),
        "reference": pa.array(said).take(clip),
        "hypothesis": pa.array(heard).take(10 * clip + np.minimum(rng.geometric(0.5, len(clip)), 9)),
    }
    csv.write_csv(pa.table(table), folder / "answers.csv")
    settings = {"unit": "face", "item": "clip", "compare": ["race", "gender", ["race", "gender"]]}
    return avgrid.analyze(folder / "answers.csv", folder / "out", quiet=True, **settings)


_LAYOUT = """() => {
    const faults = [], edge = document.documentElement.clientWidth + 1;
    if (document.documentElement.scrollWidth > edge) faults.push("the page scrolls sideways");
    const within = (box, frame, by) => box.left >= frame.left - by && box.right <= frame.right + by;
    for (const cell of document.querySelectorAll("main :is(th, td)")) {
        if (!cell.checkVisibility()) continue;
        const text = document.createRange();
        text.selectNodeContents(cell);
        const box = text.getBoundingClientRect();
        if (!within(box, cell.getBoundingClientRect(), 1) || box.left < 0 || box.right > edge)
            faults.push(`cut: ${cell.textContent}`);
    }
    for (const label of document.querySelectorAll("figure svg text")) {
        const box = label.getBoundingClientRect(), frame = label.closest("svg").getBoundingClientRect();
        if (!box.width) continue;
        if (!within(box, frame, 2) || box.right > edge || label.textContent.endsWith("…"))
            faults.push(`cut: ${label.textContent}`);
        const { a, b } = label.getScreenCTM();
        if (parseFloat(getComputedStyle(label).fontSize) * Math.hypot(a, b) < 8)
            faults.push(`too small: ${label.textContent}`);
    }
    return [...new Set(faults)];
}"""


def faults_of_layout(page):
    """Each text of a table or a figure that is cut, or is too small to read."""
    return page.evaluate(_LAYOUT)


def on_a4(page, path):
    """Prints the page to a PDF, and gives the text of each sheet."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext: apt-get install poppler-utils")
    page.pdf(path=path, format="A4")
    return subprocess.check_output(["pdftotext", "-raw", path, "-"], text=True).split("\f")[:-1]
