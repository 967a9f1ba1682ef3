"""A prompt in a study file: its text, or `{file: prompt.txt}`."""

import codecs
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from avgrid import files
from avgrid.errors import InputError
from avgrid.settings import File, Settings, study_folder


class PromptFile(Settings):
    file: File


def _read(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, dict):
        return given
    if set(given) != {"file"} or not isinstance(given["file"], str):
        raise ValueError("give the text itself, or {file: prompt.txt}.")
    path = files.absolute(given["file"], study_folder(info))
    try:
        data = files.read(path)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except InputError as error:
        raise ValueError(str(error)) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise ValueError(f"{path} is empty. Write the prompt in it.")
    # The text is in the cells' keys, and an editor's line ends must not bill anyone again.
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


Prompt = Annotated[str, BeforeValidator(_read, json_schema_input_type=str | PromptFile)]
