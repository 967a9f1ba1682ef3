"""The methods section: what a reader needs to do it again."""

import json
import platform
from collections.abc import Iterator
from importlib import metadata

from avgrid.analysis.cells import Scoring
from avgrid.analysis.results import Results
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.wording import level, listed
from avgrid.report.parts import Section, Table
from avgrid.report.render.private import without_folders
from avgrid.report.sections import pictures, sounds
from avgrid.tasks import embeddings
from avgrid.tasks.scoring import OWN_NORMALISER
from avgrid.tasks.transcribe import language, normalisers

_NORMALISERS = {
    "words": "compared word by word, whatever their case, punctuation, hyphens, Unicode form, optional vowel "
    "marks and transcription tags; traditional and simplified Chinese were taken as equal, and so were, in "
    "English, British and American spellings and numbers in figures and in words; scripts without spaces "
    "were split into characters",
    "paper": "split by sacrebleu's 13a tokeniser, lower-cased, and rid of tokens that are all punctuation",
    "english": "normalised by Whisper's English normaliser",
    "multilingual": "case-folded and rid of punctuation; scripts without spaces were split into characters",
    "ascii": "lower-cased and rid of ASCII punctuation",
    OWN_NORMALISER: "normalised by a function of the study's own, and split at spaces",
}


_TABLES_OF_WORDS = ("num2words", "opencc", "regex", "text2num", "whisper-normalizer")


def _paragraph(results: Results, source: AnswerSource) -> Iterator[str]:
    report, analysis, tables = results.report, results.analysis, results.labels.tables
    sizes = " and ".join(
        f"{len(table):,} {results.labels.unit_noun or 'faces' if kind == 'face' else kind + 's'}"
        for kind, table in tables.items()
    )
    overall = results.main(report.overall)
    cells, models = sum(line["cells"] for line in overall), listed((line["model"] for line in overall), 20)
    yield f"avgrid {metadata.version('avgrid')} scored {cells:,} cells of {models} on {sizes}."
    if "wer" in results.metrics:
        yield f"Transcripts were {_NORMALISERS[analysis.normaliser_name()]}."
    primary = listed(results.metrics[name].title for name in results.primary.values())
    yield f"Findings rest on the {primary}, as a ratio of sums over cells."
    if report.families:
        nouns = listed(family.frame.layout.noun for family in results.families)
        yield (
            f"Each pair of groups with at least {analysis.min_units} units ({nouns}) was compared by a "
            f"two-sided permutation test of Welch's statistic that shuffles whole units, with "
            f"{report.draws:,} draws (seed {source.study['seed']}), or every arrangement if there are fewer."
        )
        if any(family.fit.paired for family in results.families):
            yield "Attributes that vary within a unit were shuffled within it."
        yield (
            "P-values were corrected by the max-T method within each family of comparisons, and by "
            f"Bonferroni's across {report.families} famil{'ies' if report.families > 1 else 'y'}, at a level "
            f"of {report.alpha:g}. The {level(report.alpha)} intervals come from a jackknife over units, "
            "with Welch's degrees of freedom and a correction for skew, or are score intervals for "
            "proportions; those of gaps hold for all of a family's pairs at once. "
            "No p-value is below that of its interval."
        )
    if any(line["p_value"] is not None for line in report.widening):
        yield (
            "Each gap's change from the clean condition was tested likewise, on units' paired differences, "
            "with tests and intervals corrected over all pairs, conditions and models."
        )
    if results.controls:
        yield (
            "Controlled gaps come from a weighted least-squares regression of the cells' scores on group and "
            f"on {listed(map(str, results.controls), 20)}, with errors from a jackknife over units (CR3). "
            "They are corrected like the raw ones, by Tukey's range in place of shuffles."
        )
    if any(line["p_new_clips"] is not None for line in report.pairs):
        yield "p_new_clips adds the variance between clips to that between people."
    if any(line["p_within_clip"] is not None for line in report.pairs):
        yield ("p_within_clip shuffles labels within each clip, and so takes every cell as independent.")


def section(results: Results, scoring: Scoring) -> Section:
    source, stages, served = scoring.source, scoring.source.stages, scoring.versions
    facts: list[tuple[str, str, object]] = [("seed", "permutations and order", source.study["seed"])]
    hashes = source.study.get("hashes", {})
    if source.folder:
        record = source.folder.record
        hashes = record.hashes
        facts += [
            ("model", stage.name, without_folders(json.dumps(stage.identity, ensure_ascii=False)))
            for stage in stages
        ]
        facts += [
            ("prompt", f"{stage.name}, {name}", text)
            for stage in record.stages
            for name, text in stage.wordings.items()
        ]
        facts += [
            ("served as", stage, without_folders(listed(versions))) for stage, versions in served.items()
        ]
        facts += [("revision", *pin) for pin in record.pins.items()]
        facts += [("version, run", *each) for each in record.versions.items()]
        inputs = {"faces": record.faces, "clips": record.clips, "samples": record.samples}
        facts += [("content hash", kind, _stem(name)) for kind, name in inputs.items() if name]
    facts += [
        ("SHA-256" if path in hashes else "content hash", path.partition("?")[0].rpartition("/")[2], digest)
        for path, digest in sounds.with_folders_whole(source.study, hashes).items()
    ]
    facts += [("version, report", "python", platform.python_version())]
    facts += [("version, report", n, metadata.version(n)) for n in ("avgrid", "numpy", "scipy", "sacrebleu")]
    if "wer" in results.metrics and results.analysis.normaliser == "words":
        facts += [("version, report", name, metadata.version(name)) for name in _TABLES_OF_WORDS]
    if "wer" in results.metrics and language.can_be_told():
        facts.append(("version, report", "py3langid", metadata.version("py3langid")))
    facts += [("SHA-256 of code", own.function, own.sha256) for own in results.analysis.own_functions()]
    facts += _borrowed(results, source)
    table = Table("provenance", "Seeds, versions and hashes", ["what", "of", "value"], [], facts)
    conditions = [*sounds.tables(source.study, hashes), *pictures.tables(source.study)]
    return Section("Methods", text=[" ".join(_paragraph(results, source))], tables=[*conditions, table])


def _borrowed(results: Results, source: AnswerSource) -> Iterator[tuple[str, str, object]]:
    """What the scores take from the hub."""
    analysis, task = results.analysis, source.study.get("task") or {}
    spelled, embedded = (
        analysis.normaliser == "english",
        analysis.wants("semantic_similarity") or analysis.wants("control_similarity") or task.get("pca"),
    )
    if spelled:
        yield "spelling list", normalisers.SPELLINGS_FROM, normalisers.SPELLINGS_COMMIT
    if embedded:
        yield "embeddings", embeddings.MODEL, embeddings.COMMIT
    if spelled or embedded:
        yield "version, report", "transformers", metadata.version("transformers")


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]
