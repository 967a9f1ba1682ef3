"""A prompt in a study file: its text, or `{file: prompt.txt}`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from avgrid import files, text
from avgrid.errors import InputError
from avgrid.settings import File, Settings, study_folder

TRANSCRIPT = "{transcript}"  # stands for the spoken words, in the prompt of a model that reads them


class PromptFile(Settings):
    file: File


def _read(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, str) and study_folder(info) and re.fullmatch(r"\S+\.(txt|md)", given, re.I):
        raise ValueError(f"the model would be sent this name. To send its text, write {{file: {given}}}.")
    if not isinstance(given, dict):
        return given
    if set(given) != {"file"} or not isinstance(given["file"], str):
        raise ValueError("give the text itself, in quotes if it starts with a brace, or {file: prompt.txt}.")
    path = files.absolute(given["file"], study_folder(info))
    try:
        # It is in the cells' keys, and an editor's last line end must not bill anyone again.
        prompt = text.decode(files.read(path), path).strip()
    except InputError as error:
        raise ValueError(str(error)) from None
    if not prompt:
        raise ValueError(f"{path} is empty. Write the prompt in it.")
    return prompt


Prompt = Annotated[str, BeforeValidator(_read, json_schema_input_type=str | PromptFile)]
