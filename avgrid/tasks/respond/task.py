"""The task of answering a spoken request. There is no right answer, so judges score it."""

from typing import Literal

from avgrid.settings import Settings
from avgrid.tasks.prompts import Prompt

# In the cells' keys. Rewording it would bill every user again.
SYSTEM = "You are a helpful assistant. Answer the person as well as you can."


class Respond(Settings):
    type: Literal["respond"]
    system: Prompt | None = SYSTEM
    """For each model that has none of its own. It is kept short, so that only the voice steers the answer."""
    prompt: Prompt = ""
    """Text to send beside the speech."""
    text_control: bool = False
    """Also give each model the written words alone, in a stage `<model>.text`."""
    pca: bool = True
    """Map the responses in the report. That downloads and runs a small embedding model."""
