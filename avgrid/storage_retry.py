"""Waiting for storage that is down or full, rather than losing the answers in hand."""

import errno
import logging
import os
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from avgrid.errors import InputError, describe

Result = TypeVar("Result")

_DEFAULT_PATIENCE_S = 300
_LONGEST_PAUSE_S = 10
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN}
# pyarrow gives a service's errors as text alone.
_SERVICE = re.compile(r"AWS Error|google::cloud::Status|When resolving region")
_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|NO_SUCH_|NOT_FOUND|PERMISSION_DENIED|UNAUTHENTICATED"
    r"|INVALID_ARGUMENT|HTTP status (30\d|40[0-7])"
)
_down_since: dict[str, float] = {}  # by bucket, so that one outage is waited for once

logger = logging.getLogger(__name__)


def patience_s() -> float:
    given = os.environ.get("AVGRID_STORAGE_PATIENCE_S") or _DEFAULT_PATIENCE_S
    try:
        return float(given)
    except ValueError:
        raise InputError(f"AVGRID_STORAGE_PATIENCE_S is '{given}'. Give a number of seconds.") from None


def wait_out(action: Callable[[], Result], bucket: str | None = None) -> Result:
    """Call `action` until it works, or fails for good, or storage has been out for too long."""
    since, pause_s = None, 0.25
    while True:
        try:
            result = action()
        except (OSError, InputError) as error:
            if not (cause := cause_of(error)):
                raise
            first, now = since is None, time.monotonic()
            since = _down_since.setdefault(bucket, now) if bucket else since or now
            if now - since >= patience_s():
                raise
            if first:
                logger.warning("waiting up to %g s for storage (%s)", patience_s(), describe(cause))
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        else:
            _down_since.pop(bucket or "", None)
            return result


def cause_of(error: BaseException | None) -> OSError | None:
    """The failure of storage behind an error, if it is of a kind that may pass."""
    while isinstance(error, InputError):
        error = error.__cause__
    if not isinstance(error, OSError):
        return None
    unserved = _SERVICE.search(str(error)) and not _REFUSED.search(str(error))
    return error if unserved or error.errno in _PASSING else None
