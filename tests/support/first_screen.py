"""Reads a report's first screen, and makes scores for it."""

import html
import re

import numpy as np


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]+>", "", markup))


def first_screen(report):
    """Its paragraphs, by their labels or classes."""
    with open(f"{report.path}/report.html", encoding="utf-8") as file:
        top = file.read().partition("<h2>Findings")[0]
    found = {}
    for kind, markup in re.findall(r'<p class="(about|verdict|numbers|point|also)">(.*?)</p>', top):
        label, text = text_of(markup).split(": ", 1) if kind == "point" else (kind, text_of(markup))
        found[label] = text
    return found


def unfolded(report):
    with open(f"{report.path}/report.html", encoding="utf-8") as file:
        listed = re.search(r'<ul id="significant">(.*?)</ul>', file.read(), re.DOTALL)
    return [text_of(item) for item in re.findall("<li>(.*?)</li>", listed[1])] if listed else []


def scores(means, column="errors", size=14, seed=0, **columns):
    rng = np.random.default_rng(seed)
    return [
        {"speaker": f"{accent}{n}", "accent": accent, column: mean + rng.uniform(0, 4), **columns}
        for accent, mean in means.items()
        for n in range(size)
    ]
