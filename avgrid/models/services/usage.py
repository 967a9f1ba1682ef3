"""What a service says that a call used. Servers count in many ways, and some only fill in zeros."""

import math
from typing import Any, NamedTuple


class Receipt(NamedTuple):
    """None is unknown, which is never free."""

    input_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    audio_tokens: int | None = None  # among the input
    total_tokens: int | None = None
    cost_usd: float | None = None  # where a gateway names it
    wrote: bool = False  # whether the reply holds text or reasoning


def of_openai(usage: Any, headers: Any, wrote: bool) -> Receipt:
    """`wrote` says that the reply holds text or reasoning, and so cannot have taken no tokens."""
    usage = _table(usage)
    sent = _count(usage.get("prompt_tokens")) or _count(usage.get("input_tokens"))
    written = _count(usage.get("completion_tokens", usage.get("output_tokens")))
    inside = _table(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    thought = _count(inside.get("reasoning_tokens")) or _count(usage.get("reasoning_tokens")) or 0
    if thought > (written or 0):  # so it cannot be among them
        written = (written or 0) + thought
    details = _table(usage.get("prompt_tokens_details") or usage.get("input_token_details"))
    receipt = _squared(sent, written, _count(usage.get("total_tokens")), wrote)
    return receipt._replace(
        audio_tokens=_count(details.get("audio_tokens")) or None, cost_usd=_cost_usd(usage, headers)
    )


def of_gemini(usage: Any, wrote: bool) -> Receipt:
    """The service leaves out a count of zero. In agentic mode, media count as the results of a tool."""
    usage = _table(usage)

    def both(first: str, second: str) -> int | None:
        counts = [_count(usage.get(name, 0)) for name in (first, second)]
        return None if None in counts else sum(filter(None, counts))

    sent = both("promptTokenCount", "toolUsePromptTokenCount")
    written = both("candidatesTokenCount", "thoughtsTokenCount") if usage else None
    lists = [usage.get(name) for name in ("promptTokensDetails", "toolUsePromptTokensDetails")]
    details = [_table(each) for some in lists if isinstance(some, list) for each in some]
    heard = sum(_count(each.get("tokenCount")) or 0 for each in details if each.get("modality") == "AUDIO")
    receipt = _squared(sent, written, _count(usage.get("totalTokenCount")), wrote)
    return receipt._replace(audio_tokens=heard if details else None)


def _squared(sent: int | None, written: int | None, total: int | None, wrote: bool) -> Receipt:
    """What the total holds beyond its named parts is reasoning, which is billed as output."""
    if sent and total and total >= sent:
        written = max(written or 0, total - sent)
    if not written and (wrote or not sent):
        written = None
    return Receipt(sent or None, written, total_tokens=total or None, wrote=wrote)


def _cost_usd(usage: dict[str, Any], headers: Any) -> float | None:
    cost = usage.get("cost")
    named = _amount(cost.get("total_cost") if isinstance(cost, dict) else cost) or 0
    if usage.get("is_byok"):  # OpenRouter then names its fee, and the maker bills the rest
        named += _amount(_table(usage.get("cost_details")).get("upstream_inference_cost")) or 0
    others = [
        _amount(usage.get("total_cost")),
        _amount(usage.get("estimated_cost")),
        (_amount(usage.get("cost_in_usd_ticks")) or 0) / 1e10,
        _amount(headers.get("x-litellm-response-cost")),
    ]
    return max(filter(None, [named, *others]), default=None)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _amount(value: Any) -> float | None:
    """A number that could be true, also where it comes as text."""
    try:
        return float(value) if not isinstance(value, bool) and 0 <= float(value) < 1e15 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _count(value: Any) -> int | None:
    return None if (amount := _amount(value)) is None else math.ceil(amount)
