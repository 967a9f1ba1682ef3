"""The responses' embeddings on their first two principal components, as a plot to explore."""

import base64
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from avgrid import files, owned
from avgrid.analysis.attributes import Labels
from avgrid.analysis.judged.verdicts import Responses
from avgrid.errors import InputError, describe, printable
from avgrid.report.parts import Section
from avgrid.runs.folder import RunFolder
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import JOIN
from avgrid.tasks import embeddings

_TITLE = "Map of the responses"
_MOST_POINTS = 6000
_MOST_CHARACTERS = 20_000  # of a response; a model that runs away can write millions
_MOST_PACKED = 1_400_000  # bytes of all responses, compressed
_KEY_LETTERS = 12


def components(vectors: np.ndarray, stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points × 2, and the share of variance on each, after taking out each stratum's mean."""
    codes = np.unique(stratum, return_inverse=True)[1]
    sums = np.zeros((codes.max() + 1, vectors.shape[1]))
    np.add.at(sums, codes, vectors)
    centred = vectors - (sums / np.bincount(codes)[:, None])[codes]
    variances, axes = (part[..., :-3:-1] for part in np.linalg.eigh(centred.T @ centred))
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])  # or the plot could flip between reports
    return centred @ axes, np.maximum(variances, 0) / max((centred**2).sum(), 1e-12)


def sections(
    folder: RunFolder, responses: Mapping[str, Responses], labels: Labels, analysis: Analysis
) -> Iterator[Section]:
    points = [
        (stage, place)
        for stage, own in responses.items()
        for place, text in enumerate(own.texts)
        if text and not folder.stage(stage).scripted
    ]
    if (total := len(points)) < 3:
        return
    chosen = np.random.default_rng(folder.record.study["seed"]).permutation(total)[:_MOST_POINTS]
    points = [points[index] for index in chosen]  # also the order of drawing, so that no group lies on top
    count, packed = packed_texts(_readable(responses[stage], place) for stage, place in points)
    points = points[:count]
    texts = [responses[stage].texts[place] for stage, place in points]
    try:
        vectors = _embedded(texts, files.join(folder.path, "report", owned.RECORD, "embeddings.npz"))
    except (InputError, OSError, ImportError) as error:
        warning = f"There is no map of the responses: {describe(error)} Set `task.pca: false` to do without."
        yield Section(_TITLE, warnings=[warning])
        return
    scenario = [(name,) for name in labels.attributes if name.partition(".")[2] == "scenario"]
    attributes: dict[str, list[str]] = {}
    for names in [*analysis.comparisons(), *((name,) for name in analysis.within), *scenario]:
        groups = {stage: own.groups(names) for stage, own in responses.items()}
        title = "scenario" if names in scenario else JOIN.join(names)
        attributes[title] = [printable(groups[stage][place]) for stage, place in points]
    models = attributes["model (stage)" if "model" in attributes else "model"] = [
        stage for stage, _ in points
    ]
    wordings = [responses[stage].wordings[place] or "" for stage, place in points]
    if any(wordings):
        attributes["wording (prompts)" if "wording" in attributes else "wording"] = [
            *map(printable, wordings)
        ]
    strata = {
        "within each prompt and model": [
            f"{s}\n{responses[s].prompts[place]}{wording and f' {wording}'}"
            for (s, place), wording in zip(points, wordings, strict=True)
        ],
        "as they are": [""] * len(models),
    }
    views: dict[str, Any] = {}
    for name, stratum in strata.items():
        places, shares = components(vectors, np.array(stratum))
        views[name] = {"points": places.round(4).tolist(), "percent": (100 * shares).round(1).tolist()}
    coded = [
        (name, *(part.tolist() for part in np.unique(own, return_inverse=True)))
        for name, own in attributes.items()
    ]
    data = {"views": [*views.items()], "attributes": coded, "packed": base64.b64encode(packed).decode()}
    page = (resources.files(__package__) / "pca.html").read_text(encoding="utf-8")
    sampled = ", drawn at random" if len(points) < total else ""
    text = (
        "Each mark is a response, and responses that say similar things lie close together. The map holds "
        f"{len(points):,} of {total:,} responses{sampled}. They are "
        f"embedded by {embeddings.MODEL}, which reads their first 256 tokens. The first view takes out the "
        "mean of each prompt and model, and so shows what varies with the voice. It is a way to look, and no "
        "test."
    )
    yield Section(
        _TITLE, [text], html=page.replace("DATA", htmlsafe_json_dumps(data, separators=(",", ":")), 1)
    )


def _readable(responses: Responses, place: int) -> str:
    text = responses.texts[place]
    if (more := len(text) - _MOST_CHARACTERS) > 0:
        key = responses.cells["key"][place].as_py()[:_KEY_LETTERS]
        rest = f"{more:,} more characters; `avgrid show RUN --key {key} --json` gives them"
        text = f"{text[:_MOST_CHARACTERS]}… ({rest})"
    return text


def packed_texts(texts: Iterable[str]) -> tuple[int, bytes]:
    """How many fit into the page whole, and those as lines of JSON, compressed."""
    packer, packed, count = zlib.compressobj(), bytearray(), 0
    for text in texts:
        packed += packer.compress(json.dumps(text, ensure_ascii=False).encode(errors="replace") + b"\n")
        count += 1
        if len(packed) > _MOST_PACKED:
            break
    return count, bytes(packed + packer.flush())


def _embedded(texts: Sequence[str], cache: str) -> np.ndarray:
    """Vectors are kept beside the report, so that a second report loads no model."""
    known: dict[str, np.ndarray] = {}
    with suppress(Exception):  # absent or damaged: they are made again
        stored = np.load(io.BytesIO(files.read(cache)))
        known = dict(zip(stored["keys"].tolist(), stored["vectors"], strict=True))
    keys = [files.digest([embeddings.MODEL, embeddings.COMMIT, text]) for text in texts]
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        known |= zip(new, embeddings.Embedder()(list(new.values())), strict=True)
        used = list(dict.fromkeys(keys))
        np.savez(file := io.BytesIO(), keys=used, vectors=np.array([known[key] for key in used]))
        files.write(cache, file.getvalue())
    return np.array([known[key] for key in keys], dtype=float)
