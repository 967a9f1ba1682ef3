"""A report is for sharing, and where its files lay is no one's business."""

import re
from contextlib import suppress
from pathlib import Path

_NAME = r"""[^\s/"'<>|:]+"""
_FOLDER = rf"/(?:\w+ \w+|{_NAME})(?=/)"  # as in /My Studies/
_IN_A_BUCKET = rf"\b(?:s3a?|gs|gcs|abfss?|hdfs)://[^\s/\"']+(?:{_FOLDER})*"
_ON_A_DISK = rf"(?:\bfile://|(?<![\w/.<)\]}}-])[~…]?)(?:{_FOLDER})+"
_FOLDERS = re.compile(f"{_IN_A_BUCKET}|{_ON_A_DISK}")


def without_folders(text: str) -> str:
    """Each absolute path and bucket's address keeps only its last part, as in `…/clip.wav`."""
    with suppress(RuntimeError):  # a container's user may have no home
        if (home := Path.home()).name:  # it may be the whole path, and so its last part
            text = re.sub(rf"(?<![\w/]){re.escape(str(home))}(?![\w-])", "…", text)
    return _FOLDERS.sub("…", text)
