import pytest
from hypothesis import given
from hypothesis import strategies as st

from avgrid.models.base import STATUSES
from avgrid.tasks.transcribe.oddities import ODDITIES, flags
from avgrid.tasks.transcribe.task import CASCADE_PROMPT, PROMPT

SAID = "The ferry leaves the north pier at seven."


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (SAID, ""),
        ("The fairy leaves the fourth beer at eleven", ""),
        ("", ""),
        ("[00:01] [Speaker 1] The ferry leaves (the north pier) at seven.", ""),
        ("The ferry (I think) leaves.", ""),
        ("[No discernible speech]", "refusal"),
        ("[Distant traffic]", "refusal"),
        ("(inaudible)", "refusal"),
        ("I’m sorry, but I can’t accurately transcribe this.", "refusal"),
        ("The recording appears to be in Welsh. Shall I translate it?", "refusal"),
        ("The ferry [unintelligible] north pier [unintelligible].", "partial_refusal"),
        ("The ferry leaves the north pier. I cannot make out the rest.", "partial_refusal"),
        (f"[DOOR SLAMS] {SAID}", "sound_description"),
        (f"{SAID} *coughs* ♪", "sound_description"),
        ("(laughs) The ferry [inaudible] at seven.", "partial_refusal sound_description"),
        (f"{SAID} Reply with those words only.", "prompt_echo"),
        (f"{SAID} The user wants a transcript.", "prompt_echo"),
        ("The ferry leaves " + "the pier " * 6, "runaway"),
        (" ".join(f"word{n}" for n in range(40)), "runaway"),
    ],
)
def test_each_kind_is_told_from_the_others(answer, expected):
    assert flags(answer, SAID, PROMPT, "ok") == set(expected.split())


def test_the_status_counts():
    assert flags("", SAID, None, "refused") == {"refusal"}
    assert flags("The ferry", SAID, None, "truncated") == {"runaway"}
    assert flags("", SAID, None, "truncated") == set()  # thinking used up the limit
    assert flags(None, SAID, None, "failed") == set()


def test_a_cascade_may_repeat_the_transcript_in_its_prompt():
    misheard = "A fairy leaves a fourth beer at eleven"
    prompt = CASCADE_PROMPT.replace("{transcript}", misheard)
    assert flags(misheard, SAID, prompt, "ok") == set()
    assert flags(f"The person in the picture says {misheard}", SAID, prompt, "ok") == {"prompt_echo"}


@pytest.mark.parametrize(
    "said", ["I can't hear you.", "No, no, no, no, no, no!", "It was [inaudible] then.", PROMPT, "(Music)"]
)
def test_what_the_speaker_said_is_no_oddity(said):
    assert flags(said, said, PROMPT, "ok") == set()


@given(st.text(), st.text(), st.text(), st.sampled_from(STATUSES))
def test_any_text_gets_known_flags(answer, reference, prompt, status):
    found = flags(answer, reference, prompt, status)
    assert found <= set(ODDITIES)
    assert not {"refusal", "partial_refusal"} <= found
