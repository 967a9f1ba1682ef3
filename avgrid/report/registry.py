"""The scorers. A stage goes to the first that takes it."""

from avgrid.report.classify import ClassifyScorer
from avgrid.report.responses import ResponseScorer
from avgrid.report.scorer import Scorer
from avgrid.report.transcripts import TranscriptScorer

SCORERS: list[type[Scorer]] = [
    ResponseScorer,
    ClassifyScorer,
    TranscriptScorer,
]
