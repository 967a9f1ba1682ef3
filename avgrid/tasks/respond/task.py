"""The task of answering a spoken request. There is no right answer, so judges score it."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from avgrid.tasks.base import Ask, Task
from avgrid.tasks.metrics import Metric
from avgrid.tasks.prompts import TRANSCRIPT, Prompt
from avgrid.tasks.respond.metrics import CONTROL_SIMILARITY, LENGTH
from avgrid.tasks.scoring import Scorer, ScoringOptions

# In the cells' keys. Rewording it would bill every user again.
SYSTEM = "You are a helpful assistant. Answer the person as well as you can."


class Respond(Task):
    type: Literal["respond"]
    system: Prompt | None = SYSTEM
    """For each model that has none of its own. It is kept short, so that only the voice steers the answer."""
    prompt: Prompt = ""
    """Text to send beside the speech."""
    text_control: bool = False
    """Also give each model the written words alone, in a stage `<model>.text`."""
    pca: bool = True
    """Map the responses in the report. That downloads and runs a small embedding model."""

    judged: ClassVar[bool] = True

    def ask(self, *, reads_transcript: bool, takes_system: bool) -> Ask:
        return Ask(self.ask_in(self.prompt, reads_transcript=reads_transcript, takes_system=takes_system))

    def instruction(self, *, reads_transcript: bool = False) -> str:
        return self.prompt

    def ask_in(self, wording: str, *, reads_transcript: bool, takes_system: bool) -> str:
        lines = (None if takes_system else self.system, wording, TRANSCRIPT if reads_transcript else None)
        return "\n".join(filter(None, lines))

    def system_prompt(self) -> str | None:
        return self.system

    def custom_prompt(self) -> str | None:
        return self.prompt

    def has_text_control(self) -> bool:
        return self.text_control

    @classmethod
    def possible_metrics(cls) -> Sequence[Metric]:
        return [LENGTH, CONTROL_SIMILARITY]

    def metrics(self) -> Sequence[Metric]:
        return self.possible_metrics() if self.text_control else [LENGTH]

    def scorer(self, options: ScoringOptions) -> Scorer:
        from avgrid.tasks.respond.scorer import ResponseScorer

        return ResponseScorer(options)
