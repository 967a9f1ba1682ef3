"""The transcription task: its settings and its prompts."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from avgrid.errors import Problems
from avgrid.tasks.base import Ask, Task, Truths
from avgrid.tasks.metrics import Metric
from avgrid.tasks.prompts import Prompt
from avgrid.tasks.scoring import Scorer, ScoringOptions
from avgrid.tasks.transcribe.metrics import METRICS

# Prompts are in the cells' keys. Rewording one would bill every user again.
PROMPT = "Write down exactly what the speaker says. Reply with those words only."
_SAYS, _SUBTITLE = 'The person in the picture says: "{transcript}"', "Write their exact words as a subtitle."
CASCADE_PROMPT = f"{_SAYS}\n{_SUBTITLE}"


class Transcribe(Task):
    type: Literal["transcribe"] = "transcribe"
    prompt: Prompt = PROMPT
    """The instruction for models that take one."""

    transcribes: ClassVar[bool] = True

    def ask(self, *, reads_transcript: bool, takes_system: bool) -> Ask:
        return Ask(CASCADE_PROMPT if reads_transcript else self.prompt)

    def instruction(self, *, reads_transcript: bool = False) -> str:
        return _SUBTITLE if reads_transcript else self.prompt

    def ask_in(self, wording: str, *, reads_transcript: bool, takes_system: bool) -> str:
        return f"{_SAYS}\n{wording}" if reads_transcript else wording

    def truth_columns(self) -> dict[str, bool]:
        return {"text": True}

    def custom_prompt(self) -> str | None:
        return None if self.prompt == PROMPT else self.prompt

    def check_truths(self, truths: Truths, problems: Problems, place: str) -> list[str]:
        for row, text in truths.values("text"):
            if not text:
                problems.append(f"{row}: text is blank. Give the words that are spoken.")
        return []

    @classmethod
    def possible_metrics(cls) -> Sequence[Metric]:
        return list(METRICS)

    def scorer(self, options: ScoringOptions) -> Scorer:
        from avgrid.tasks.transcribe.scorer import TranscriptScorer

        return TranscriptScorer(options)
