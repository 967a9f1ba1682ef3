"""Waiting for storage that is down or full, rather than losing the answers in hand."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import tenacity

from avgrid.errors import InputError, describe

Result = TypeVar("Result")

_DEFAULT_PATIENCE_S = 300
# From a quarter of a second up to 10 s, of which the second half is random.
_BACKOFF = tenacity.wait_exponential(0.125, max=5) + tenacity.wait_random_exponential(0.125, max=5)
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN}
# pyarrow gives a service's errors as text alone.
_SERVICE = re.compile(r"AWS Error|google::cloud::Status|When resolving region")
_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|NO_SUCH_|NOT_FOUND|PERMISSION_DENIED|UNAUTHENTICATED"
    r"|INVALID_ARGUMENT|HTTP status (30\d|40[0-7])"
)
_down_since: dict[str, float] = {}  # by bucket, so that one outage is waited for once
_retrying = ContextVar("retrying", default=False)

logger = logging.getLogger(__name__)


def patience_s() -> float:
    given = os.environ.get("AVGRID_STORAGE_PATIENCE_S") or _DEFAULT_PATIENCE_S
    try:
        return float(given)
    except ValueError:
        raise InputError(f"AVGRID_STORAGE_PATIENCE_S is '{given}'. Give a number of seconds.") from None


def wait_out(action: Callable[[], Result], bucket: str | None = None) -> Result:
    """Call `action` until it works, or fails for good, or storage has been out for too long.

    Where one action holds another, only the outer one is tried again.
    """
    if _retrying.get():
        return action()
    down_since, place = _down_since if bucket else {}, bucket or ""

    def out_for_too_long(_: tenacity.RetryCallState) -> bool:
        now = time.monotonic()
        return now - down_since.setdefault(place, now) >= patience_s()

    token = _retrying.set(True)
    try:
        result = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: cause_of(error) is not None),
            wait=_BACKOFF,
            stop=out_for_too_long,
            before_sleep=_warn_once,
            reraise=True,
        )(action)
    finally:
        _retrying.reset(token)
    down_since.pop(place, None)
    return result


def _warn_once(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome and (cause := cause_of(state.outcome.exception())):
        logger.warning("waiting up to %g s for storage (%s)", patience_s(), describe(cause))


def cause_of(error: BaseException | None) -> OSError | None:
    """The failure of storage behind an error, if it is of a kind that may pass."""
    while isinstance(error, InputError):
        error = error.__cause__
    if not isinstance(error, OSError):
        return None
    unserved = _SERVICE.search(str(error)) and not _REFUSED.search(str(error))
    return error if unserved or error.errno in _PASSING else None
