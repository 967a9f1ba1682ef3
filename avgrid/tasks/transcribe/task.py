"""The transcription task: its settings and its prompts."""

from typing import Literal

from avgrid.settings import Settings
from avgrid.tasks.prompts import Prompt

# Prompts are in the cells' keys. Rewording one would bill every user again.
PROMPT = "Write down exactly what the speaker says. Reply with those words only."
CASCADE_PROMPT = 'The person in the picture says: "{transcript}"\nWrite their exact words as a subtitle.'
TRANSCRIPT = "{transcript}"


class Transcribe(Settings):
    type: Literal["transcribe"] = "transcribe"
    prompt: Prompt = PROMPT
    """The instruction for models that take one."""
