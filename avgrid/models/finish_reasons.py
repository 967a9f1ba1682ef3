"""Finish reasons: which of them end an answer of the model's, and which show that the service broke off."""

import re
from collections.abc import Mapping
from typing import Any

from avgrid.models.base import Status

# In the words of OpenAI, Google, and the servers and gateways that pass other makers' words on.
_REASONS: dict[Status, str] = {
    "ok": """stop stopped stop_sequence stop_word stop_token eos eos_token end end_turn end_of_turn endturn
        end_of_sequence complete completed finish finished done normal success stop_words stop_str
        stop_string_found stop_criteria_met matched_stop eos_found end_id end_of_text endoftext end_of_message
        eot""",
    "truncated": """length max_tokens max_output_tokens max_completion_tokens max_new_tokens max_length
        max_len token_limit model_length context_length model_context_window_exceeded continuation
        repetition max_token out_of_tokens error_limit max_predicted_tokens_reached context_length_reached
        max_context""",
    "refused": """content_filter content_filtered refusal sensitive safety guardrail_intervened error_toxic
        recitation language blocklist prohibited_content spii model_armor escalation jailbreak
        image_safety image_prohibited_content image_recitation""",
    # No tool is offered, so a model that calls one has not answered.
    "invalid": """tool_calls tool_call tool_use function_call malformed_response malformed_function_call
        unexpected_tool_call too_many_tool_calls""",
}
_STATUSES = {reason: status for status, reasons in _REASONS.items() for reason in reasons.split()}


def status_of(finish_reason: str | None) -> Status | None:
    """None unless it is known to be the model's own doing: services have endless words for failing."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", (finish_reason or "").strip()).lower()
    return _STATUSES.get(re.sub("^(finish_|stop_)?reason_", "", words))  # as an enumeration prints it


def gives_reasons(identity: Mapping[str, Any]) -> bool:
    """Whether each answer of a stage's model comes with a finish reason. Transcription has none."""
    kind = identity.get("type")
    return kind == "gemini" or (kind == "openai" and identity.get("api") == "chat")


def broke_off(status: str, finish_reason: str | None) -> bool:
    """Whether a stored answer of a model that `gives_reasons` is a service's failure, and so is none.

    A refusal needs no reason: it may have come in a field of its own.
    """
    return status in ("ok", "empty", "invalid") and status_of(finish_reason) is None
