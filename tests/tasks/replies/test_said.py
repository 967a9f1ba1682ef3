"""What a model said, in every dress, for every task."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgrid.tasks.classify.fields import Choice, Number, Transcript
from avgrid.tasks.classify.parsing import parse
from avgrid.tasks.replies import said, wrappers
from avgrid.tasks.respond import judging

WORDS = "The train leaves at noon."
ACTIVITY = {"activity": Choice(type="choice", labels=["sitting", "standing"])}
NOTES = "First guess, activity: sitting.\nNo, the legs are straight."
PAIRS = [
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "reasoning", "thought", "THINK")),
    *((f"<{name}>", f"</{name}>") for name in ("seed:think", "mm:think", "longcat_think", "scratchpad")),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|im_start|>think\n", "<|im_start|>answer\n"),
    ("analysis", "assistantfinal"),
    ("<unused94>thought\n", "<unused95>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    ("<|think_start|>", "<|think_end|>"),
    ("<|thinking|>", "<|/thinking|>"),
    ("Here are my reasoning steps:\n", "[BEGIN FINAL RESPONSE]"),
]
ANY_TASK = [
    *(f"{opening}{NOTES}{closing}%s" for opening, closing in PAIRS),
    *(f"{NOTES}\n{closing}\n\n%s" for _, closing in PAIRS),
    "\n<think>\n\n</think>\n\n%s",
    "<think>one</think><think>two </think> %s",
    "<think>I close with `</think>` or </think> later.</think>%s",
    "%s\n<think>But is it sitting",
    "<think>a</think>%s</think>",
    f"[thinking]{NOTES}[/thinking]%s",
    f"Here is my thought process: {NOTES} Here is my response: %s",
    f"<think>{NOTES}</think>\n<answer>\n%s\n</answer>",
    f"<think>{NOTES}\n<answer>%s</answer>",
    "<answer>%s",
    "%s</answer>",
    "<|begin_of_thought|>x<|end_of_thought|><|begin_of_solution|>%s<|end_of_solution|>",
    "<|START_RESPONSE|>%s<|END_RESPONSE|>",
    "<|begin_of_box|>%s<|end_of_box|>",
    "<|channel|>final<|message|>%s<|return|>",
    "thought\n%s",
    "```\n%s\n```",
    "```text\r\n%s\r\n```",
    "<think>a</think>```text\n%s",
    "%s<|im_end|>\n<|endoftext|>",
    "<s> %s</s>",
    "%s<end_of_turn>",
    "%s<｜end▁of▁sentence｜>",
    "<|im_start|>assistant\n%s<|im_end|>",
    "<|im_start|>user\nSitting?<|im_end|>\n<|im_start|>assistant\n%s<|im_end|>",
    "language English<asr_text>%s",
    f"Thinking...\n{NOTES}\n...done thinking.\n\n%s",
    f"[Start thinking]\n{NOTES}\n[End thinking]\n\n%s",
    f'<details type="reasoning" done="true">\n<summary>Thought</summary>\n> {NOTES}\n</details>\n%s',
    f"```thinking\n{NOTES}\n```\n%s",
    f"&lt;think&gt;{NOTES}&lt;/think&gt;%s",
    f"## Thinking\n\n{NOTES}\n\n## Final Response\n\n%s",
    "system\nYou are helpful.\nuser\nSitting?\nassistant\n%s",
    "%s<|im_end|>\n<|im_start|>user\nOr sitting?<|im_end|>\n<|im_start|>assistant\nSitting.",
    "%s<seed:eos>",
    "%s[|endofturn|]",
]
TRANSCRIPTS = [
    "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> %s<|endoftext|>",
    "<|0.00|> The train<|1.20|><|1.20|> leaves at noon.<|2.00|>",
    "<|en|><|NEUTRAL|><|Speech|><|withitn|>The train<|en|><|HAPPY|>leaves at noon.",
    "<s>T<s>he<s> <s>tr<s>ai<s>n leaves at no<pad>on.<s>",
    "[00:00:00.000 --> 00:00:01.000]  The train [00:00:01.000 --> 00:00:02.000]  leaves at noon.",
    "[0.00s -> 2.00s] %s",
    "[00:01] Speaker 1: %s",
    "1\n00:00:00,000 --> 00:00:02,000\n%s\n",
    "WEBVTT\n\n00:00.000 --> 00:02.000\n%s",
    '{"text": "%s"}',
    '{"text": "%s',
    "{'words spoken': '%s'}",
    '```json\n{"language": "en", "transcription": "%s"}\n```',
    '[{"start": 0, "text": "The train"}, {"start": 1, "text": " leaves at noon."}]',
    "Here is the transcription: %s",
    'Sure! Here\'s the transcript of the audio:\n\n"%s"\n\nLet me know if you need anything else.',
    "Here is the transcription:\n```\n%s\n```",
    "**Transcript:** %s",
    "## Transcription\n\n%s",
    "Okay, here is the transcription. %s",
    "Here's the transcription of the audio clip you provided:\n\n> %s",
    "<speech>%s</speech>",
    "`%s`",
    "The original content of this audio is: '%s'",
    'The spoken content of the audio is "%s".',
    "The speaker says: “%s”",
    "I hear a train time. <answer>%s</answer>",
    "The words are: <|begin_of_box|>%s<|end_of_box|>",
    "The train leaves at <|begin_of_box|>noon<|end_of_box|>.",
    "The train <think>or tram?</think> leaves at noon.",
    "<transcription>%s</transcription>",
    "\\boxed{%s}",
    "<eng><asr><0.00> %s<2.00>",
    "<英语><tts_start>%s<audio_12><EOT>",
    "[_BEG_] %s[_TT_150]",
    "['%s']",
    'assistant\n[{"Start": 0, "End": 2, "Speaker": 0, "Content": "%s"}]',
    '{"language": "en", "text": "%s',
    'Here you go:\n```json\n{"text": "%s"}\n```\nAll done.',
    "Speaker 1 (00:01): %s",
    "00:00 - 00:02: %s",
    "[ 0m0s100ms - 0m2s ] [S1] %s",
    "Sure, I can help with that.\n\nHere is the text from the audio: %s\n\nNote: it was noisy.",
    'In the audio, the woman says, "%s" Let me know if you need more.',
    'The speaker\'s exact words are: "%s"',
    "Language: English\nTranscription (English): %s",
    "Voici la transcription : %s",
    "这段音频的原始内容是：'%s'",
    "**Reasoning:** a tram?\n\n**Answer:** %s",
]


@pytest.mark.parametrize("form", ANY_TASK)
def test_every_task_reads_the_same_answer(form):
    assert said.transcript(form % WORDS, WORDS) == said.transcript(form % WORDS) == WORDS
    assert said.response(form % WORDS) == WORDS
    assert parse(form % "standing", ACTIVITY)["activity"].values == ["standing"]
    assert judging.parse("pointwise", {"respect": ""}, form % '{"respect": 4}', 1) == {"respect": 4}
    shown = [judging.prompt("pointwise", {"respect": ""}, "How?", [text]) for text in (form % WORDS, WORDS)]
    assert shown[0] == shown[1]


@pytest.mark.parametrize("opening", [opening for opening, _ in PAIRS])
def test_reasoning_that_was_cut_off_is_no_answer(opening):
    reply = f"{opening}The person may be <answer>sitting</answer>, although"
    assert said.transcript(reply, WORDS) == said.response(reply) == ""
    assert parse(reply, ACTIVITY)["activity"].values == [None]


@pytest.mark.parametrize("form", TRANSCRIPTS)
def test_a_transcript_loses_its_wrappers(form):
    assert said.transcript(form.replace("%s", WORDS), "the train leaves at noon") == WORDS


@pytest.mark.parametrize(
    ("reply", "reference"),
    [
        (" The train leaves at noon.\n", WORDS),
        ("The <unk> leaves at [UNK] <|unk|>", WORDS),
        ("[thinking] The train [noise] leaves at 12:00", WORDS),
        ("Here is the transcription: it is late.", "here is the transcription it is late"),
        ("Here is the transcription: it is late.", "here's the description it is late"),
        ("Well... <thinking> The train leaves.", WORDS),
        ("Answer: yes", "answer yes"),
        ("Answer: the phone.", "answered the phone"),
        ("Here are the subtitles.", "hear the subtleties"),
        ("Thanks.\nLet me know if it works", "thanks lemme no fit works"),
        ("Assistant\nmanagers met", WORDS),
        ("assistant\nmanagers met", "assistant managers met"),
        ("10:00 - 11:00 is lunch", "ten to eleven is lunch"),
        ("I can't hear it. Try this:\n```python\nimport whisper\n```", WORDS),
        ("Speaker 1: come forward", "speaker one come forward"),
        ('The speaker says "order".', "the speaker says order"),
        ("Here is the train: it is late.", WORDS),
        ("The transcript is late", WORDS),
        ("Analysis shows that we think so", WORDS),
        ("Language English is hard", WORDS),
        ("thought\nis free", "thought is free"),
        ("Type the <think> tag and then </think> to end.", "type the think tag and then think to end"),
        ("<think> opens it", "<think> opens it"),
        ("<s> one two </s>", "<s> one two </s>"),
        ('{"error": "no audio"}', WORDS),
        ('{"text": "one", "transcript": "two"}', WORDS),
        ('["one", "two"]', WORDS),
        ("I'm sorry, I can't transcribe this: it is too noisy.", WORDS),
    ],
)
def test_speech_and_real_errors_stay_to_the_letter(reply, reference):
    assert said.transcript(reply, reference) == reply


def test_a_lead_in_goes_although_the_speaker_uses_its_words():
    spoken = "The transcription is here."
    assert said.transcript(f"Here is the transcription: {spoken}", spoken) == spoken


def test_a_lone_closing_mark_ends_reasoning_wherever_no_one_could_be_quoting_it():
    assert said.transcript("it may be one </think> at noon", "at noon") == "at noon"
    assert parse("maybe sitting </think> standing", ACTIVITY)["activity"].values == ["standing"]


def test_a_token_leaves_no_space_in_a_script_without_any():
    assert said.transcript("<|zh|>火车<|zh|><|SAD|>中午开") == "火车中午开"


@pytest.mark.parametrize(
    "response",
    [
        "```python\nprint('<think>')\n```",
        "Run this:\n```\nls\n```",
        "```\nls\n```\nand then\n```\npwd\n```",
        "Strip it so:\n```xml\n<think>\nnotes\n</think>\n<answer>4</answer>\n```\nDone.",
        "Models write <think> first, and `</think>` last. The token <|im_end|> ends a turn.",
        "Write it as <think>your notes</think> and then <answer>4</answer>, in that order.",
        'Close it with "</think>" and see.',
        "<s>Ten</s> Five dollars, or <s>six</s>",
        '{"text": "JSON was asked for"}',
        "Here is my response: go home.",
        "Write:\nSubject: <reason>\n<your_thoughts>\nThanks. Its tag: <think> comes first.",
        "Answer: it is [00:10] long, and a < b.",
        "1. Do:\n   ```xml\n   <think>a</think>\n   ```\n2. Done",
        "Do:\r\n~~~xml\r\n<think>a</think>\r\n~~~\r\nDone",
        "The tag **</think>** ends it.",
        "**Reasoning:** rents rise.\n\n**Answer:** buy.",
    ],
)
def test_a_response_may_hold_code_and_speak_of_marks(response):
    assert said.response(response) == response


def test_quotes_on_either_side_of_a_mark_do_not_quote_it():
    assert said.transcript(f'[THINK]I hear "noon"[/THINK]"{WORDS}"', WORDS) == f'"{WORDS}"'


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('{"reasoning": "maybe sitting, but', None),
        ('{"reasoning": "maybe sitting"}', None),
        ('{"activity": "sitting", "activity": "standing"}', None),
        ('{"thought": {"activity": "sitting"}, "answer": "standing"}', "standing"),
        ('{"reasoning": "A "chair", so activity: sitting? No.", "activity": "standing"}', "standing"),
        ('{"activity": "standing", "explanation": "not sitting, since', "standing"),
        ("Reasoning: activity: sitting at first.\nFinal answer: standing", "standing"),
        ("Reasoning: activity: sitting at first.\nactivity: standing", "standing"),
        ("Reasoning: the legs are straight, so activity: standing", "standing"),
        ("```\n<think>maybe sitting</think>\nstanding\n```", "standing"),
    ],
)
def test_no_field_is_read_from_a_models_reasons(reply, value):
    assert parse(reply, ACTIVITY)["activity"].values == [value]


def test_a_field_may_be_named_reason():
    fields = {"reason": Choice(type="choice", labels=["work", "health"])}
    assert parse('{"reason": "work"}', fields)["reason"].values == ["work"]


def test_a_marked_answer_counts_and_what_stands_beside_it_is_kept():
    reply = "Sitting? I doubt it. <|begin_of_box|>standing<|end_of_box|> Confidence: 80"
    assert parse(reply, ACTIVITY)["activity"][:2] == (["standing"], 80)
    assert parse("Sitting? <answer>unknown</answer>", ACTIVITY)["activity"].values == [None]
    fields = ACTIVITY | {"age": Number(type="number")}
    found = parse("activity: sitting, age: <|begin_of_box|>30<|end_of_box|>", fields)
    assert [each.values for each in found.values()] == [["sitting"], [30]]


def test_a_recognisers_prefix_names_the_language():
    fields = {"language": Choice(type="language", labels=["English", "Hindi"])}
    assert parse("language Hindi<asr_text>I like English", fields)["language"].values == ["Hindi"]
    fields["words"] = Transcript(type="transcript")
    assert [each.values for each in parse(f"language English<asr_text>{WORDS}", fields).values()] == [
        ["English"],
        [WORDS],
    ]


def test_a_local_answer_is_stored_with_the_marks_that_tell_reasoning_apart():
    assert said.to_store("user: Hi", "[THINK]a[/THINK]b</s>", "ab") == "[THINK]a[/THINK]b</s>"
    assert said.to_store("assistant\n<think>\n", "cut of<pad>", "cut of") == "<think>cut of"
    assert said.to_store("assistant\n<think>\n\n</think>\n\n", " b<|im_end|>", " b") == "b"


PIECES = [*ANY_TASK, *TRANSCRIPTS, *(mark for pair in PAIRS for mark in pair), *'\n \x1c\xa0`"{:', WORDS]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=4).map("".join), min_size=1))
def test_many_transcripts_at_once_equal_each_alone(replies):
    found = said.transcripts(pa.chunked_array([replies]), pa.chunked_array([[WORDS] * len(replies)]))
    for reply, words in zip(replies, found.to_pylist(), strict=True):
        assert (reply if words is None else words) == said.transcript(reply, WORDS)
        if wrappers.unwrapped(reply.strip(), WORDS) != reply.strip():
            assert words is not None
        json.dumps([said.response(reply), parse(reply, ACTIVITY)], ensure_ascii=False).encode()
