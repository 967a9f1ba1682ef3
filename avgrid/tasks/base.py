"""What a task is: it words the prompt, checks the right answers, and owns its metrics and its scorer."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from avgrid.errors import Problems
from avgrid.settings import Settings
from avgrid.tasks.metrics import Metric
from avgrid.tasks.prompts import TRANSCRIPT
from avgrid.tasks.scoring import Scorer, ScoringOptions


class Ask(NamedTuple):
    """Both parts are in the cells' keys. Rewording a default would bill every user again."""

    prompt: str
    json_schema: dict[str, Any] | None = None


class Truths(Protocol):
    """The columns of a study's tables, in which a task finds its right answers."""

    def values(self, column: str) -> list[tuple[str, str]]:
        """Each row's place, for messages, and its value. `column` is spelled as a user would spell it."""


class Task(Settings):
    type: str

    transcribes: ClassVar[bool] = False  # its answers are transcripts
    judged: ClassVar[bool] = False  # it has no right answers, so judges may score it
    # Otherwise the transcripts of a cascade's first stage are scored as those of a `transcribe` task.
    scores_recognisers: ClassVar[bool] = False

    def ask(self, *, reads_transcript: bool, takes_system: bool) -> Ask:
        """What a model is asked, unless it has a prompt of its own.

        A model that `reads_transcript` gets the words in writing, in place of TRANSCRIPT, and hears nothing.
        One that `takes_system` has a place for the system prompt.
        """
        raise NotImplementedError

    def instruction(self, *, reads_transcript: bool = False) -> str:
        """The part of what is asked in whose place a wording stands."""
        return self.ask(reads_transcript=reads_transcript, takes_system=True).prompt

    def ask_in(self, wording: str, *, reads_transcript: bool, takes_system: bool) -> str:
        """The prompt of `ask`, with a wording for its `instruction`. It is in the keys too."""
        return f"{wording}\n{TRANSCRIPT}" if reads_transcript and TRANSCRIPT not in wording else wording

    def reply_form(self, wording: str) -> str | None:
        """What must follow a wording, so that the replies can be read."""
        return None

    def truth_columns(self) -> dict[str, bool]:
        """The columns of its right answers, each with whether they are a transcript's words."""
        return {}

    def system_prompt(self) -> str | None:
        return None

    def custom_prompt(self) -> str | None:
        """The prompt that the study file gives, if it is not the default."""
        return None

    def reply_keys(self) -> Sequence[str]:
        """The names that a prompt may hold in braces, to show the form of a reply."""
        return ()

    def has_text_control(self) -> bool:
        """Whether each model is also given the written words alone."""
        return False

    def suits_recognisers(self) -> bool:
        """Whether a model that takes no prompt can answer any of it."""
        return self.transcribes

    def check_truths(self, truths: Truths, problems: Problems, place: str) -> list[str]:
        """Add to `problems` the rows that lack a right answer. Return notes on what will not be scored."""
        return []

    @classmethod
    def possible_metrics(cls) -> Sequence[Metric]:
        """Under any settings."""
        raise NotImplementedError

    def metrics(self) -> Sequence[Metric]:
        """Under these settings."""
        return self.possible_metrics()

    def scorer(self, options: ScoringOptions) -> Scorer:
        raise NotImplementedError
