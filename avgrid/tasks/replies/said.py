"""What a model said: its reply without reasoning, wrappers, code fences and special tokens.

Answers are stored as they came. All that scores one, or passes one on, reads it through this module.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.tasks.replies import marks, wrappers
from avgrid.tasks.writing_systems import count_unspaced

# What any reply with a mark holds, and any with a wrapper. Python and Arrow both read these patterns.
_OF_MARKS = (
    r"[<\[◁\\]|```|~~~|&lt;|assistantfinal|^\s*(?:analysis[A-Z]|(?:system|user|assistant)\n"
    r"|[#* ]*(?i:thinking|thought|reasoning)|Here(?: is|'s| are) my )"
)
_OF_WRAPPERS = rf"\{{|-->|{wrappers.TELLTALE}"
_MAY_BE_MARKED, _MAY_BE_WRAPPED = re.compile(_OF_MARKS), re.compile(rf"\[|<|{_OF_WRAPPERS}")
_LITERAL = re.compile(  # code, and the values of JSON
    r"^ {0,8}(```|~~~)[^\n`]*\n(?>(?:(?! {0,8}\1)[^\n]*\n)*) {0,8}\1\r?$"
    r"|(?<!`)`[^`\n]{1,200}`(?!`)|\":\s?\"(?>(?:[^\"\\\n]|\\.)*)\"",
    re.MULTILINE,
)
_QUOTES = {"``", "**", '""', "''", "“”", "‘’", "«»"}  # noqa: RUF001
_ENDS_A_QUOTE = re.compile(r"[\w.!?]\*?[\"'`*]\Z")
_AFTER_A_WORD = re.compile(r"[\w,] \(?\Z")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:!?)](?:\s|\Z)|\Z")
_FENCE = re.compile(r"(```+|~~~+)(?:[ \t]*([\w+#-]*)[ \t]*\r?\n)?")
_NOT_CODE = {"", "text", "txt", "plain", "plaintext", "markdown", "md"}
_AMID_PROSE = re.compile(r"[^`]*:\**\s+```(?:text|txt|plaintext|json|srt|vtt)?\r?\n([^`]*)\n```[^`]*")
_INTRODUCES = re.compile(r"(?:[:.!?\n]|\b(?:is|says|said)|\A)[\s*\"“]*\Z")
_MOST_LAYERS = 6


def response(reply: str) -> str:
    """Prose, as a judge or a rater is to see it. It may hold code, and may speak of marks."""
    if not _MAY_BE_MARKED.search(reply):
        return reply.strip()
    text = _without_tokens(_without_tags(_Marked(without_reasoning(reply), prose=True)), prose=True)
    return _unfenced(text, code_too=False)


def statement(reply: str) -> str:
    """A reply from which values are read."""
    if not _MAY_BE_MARKED.search(reply):
        return reply.strip()
    text = _without_tags(_Marked(_reasoned(_Marked(_unfenced(reply.strip())))))
    return _unfenced(_without_tokens(marks.BOXED.sub(_content, text)))


def conclusion(reply: str, *, anywhere: bool) -> str | None:
    """The part of a statement that its model marked as the answer, if it marked just one."""
    if not _MAY_BE_MARKED.search(reply):
        return None
    found = _conclusion(_Marked(_reasoned(_Marked(reply))), anywhere=anywhere)
    return None if found is None else statement(found)


def language(reply: str) -> str | None:
    """The language that a recogniser names before its transcript."""
    found = marks.LANGUAGE.search(reply)
    return found[1] if found else None


def transcript(reply: str, reference: str = "") -> str:
    """The words that a model heard. What the reference shows to have been spoken is never taken off.

    A reply with nothing to take off comes back to the letter, because it is in a cascade's keys.
    """
    text = reply.strip()
    for _ in range(_MOST_LAYERS):
        if _MAY_BE_MARKED.search(before := text):
            text = _reasoned(_Marked(text, reference))
        if _MAY_BE_MARKED.search(text):
            found = _conclusion(marked := _Marked(text, reference), anywhere=False)
            text = _without_tags(marked) if found is None else found
            text = text if "\\boxed" in reference else marks.BOXED.sub(_content, text)
            text = _without_tokens(text, reference)
            if "```" not in reference and "~~~" not in reference:
                text = fenced[1].strip() if (fenced := _AMID_PROSE.fullmatch(text)) else _unfenced(text)
        if _MAY_BE_WRAPPED.search(text):
            text = wrappers.unwrapped(text, reference)
        if text == before:
            break
    return reply if text == reply.strip() else text


def transcripts(replies: pa.ChunkedArray, references: pa.ChunkedArray) -> pa.Array:
    """`transcript` of each reply, or null where that is the reply itself."""
    trimmed = pc.utf8_trim_whitespace(replies.fill_null(""))
    suspect = pc.match_substring_regex(trimmed, f"{_OF_MARKS}|{_OF_WRAPPERS}").combine_chunks()
    if not np.asarray(suspect).any():
        return pa.nulls(len(replies), pa.string())
    pairs = zip(replies.filter(suspect).to_pylist(), references.filter(suspect).to_pylist(), strict=True)
    found = [None if (text := transcript(reply, said or "")) == reply else text for reply, said in pairs]
    return pc.replace_with_mask(pa.nulls(len(replies), pa.string()), suspect, pa.array(found, pa.string()))


def without_reasoning(reply: str) -> str:
    """Of prose. Reasoning that was cut off leaves nothing."""
    return _reasoned(_Marked(reply, prose=True))


def to_store(prompt: str, with_tokens: str, without_tokens: str) -> str:
    """What a local model's answer is stored as, given its templated prompt and its two decodings.

    Marks of reasoning can be special tokens, and a template can write the first one itself. Without them,
    reasoning could not be told from the answer.
    """
    tail = prompt.rstrip()[-60:]
    last = [mark for mark in marks.REASONING.finditer(tail) if mark["opens"] and mark.end() == len(tail)]
    text = with_tokens if marks.REASONING.search(with_tokens) else without_tokens
    return ("".join(mark[0] for mark in last) + text).strip()


class _Marked:
    """A text in which a mark that is used can be told from one that is spoken of."""

    def __init__(self, text: str, reference: str = "", *, prose: bool = False) -> None:
        self.text, self.prose, self.reference = text.strip(), prose, reference.casefold()

    @cached_property
    def _literal_bounds(self) -> list[int]:
        return [bound for found in _LITERAL.finditer(self.text) for bound in found.span()]

    def find(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        for mark in pattern.finditer(self.text):
            around = self.text[mark.start() - 1 : mark.start()] + self.text[mark.end() : mark.end() + 1]
            before = self.text[max(0, mark.start() - 3) : mark.start()]
            quoted = around in _QUOTES and not _ENDS_A_QUOTE.search(before)
            if not quoted and mark[0].casefold() not in self.reference:
                yield mark

    def in_code(self, at: int) -> bool:
        return bisect_right(self._literal_bounds, at) % 2 == 1

    def in_a_sentence(self, start: int, end: int) -> bool:
        before = self.text[max(0, start - 3) : start]
        return bool(_AFTER_A_WORD.search(before) and _SENTENCE_GOES_ON.match(self.text, end))

    def spoken_of(self, mark: re.Match[str]) -> bool:
        return self.in_code(mark.start()) or self.in_a_sentence(*mark.span())

    def ends_reasoning(self, closing: re.Match[str]) -> bool:
        """Only prose speaks of a mark, or a speaker who says its word."""
        if self.prose or any(word in self.reference for word in re.findall("[a-z]+", closing[0].casefold())):
            return not self.spoken_of(closing)
        return not self.in_code(closing.start())

    def opens_late(self, opening: re.Match[str]) -> bool:
        """Whether a mark that follows some words, and is never closed, begins reasoning."""
        word, starts_line = marks.PLAIN_WORD.fullmatch(opening[0]), self.text[opening.start() - 1] == "\n"
        return starts_line and bool(word["usual"]) if word else starts_line or not self.prose

    def shown_as_a_pair(self, opening: re.Match[str], closing: re.Match[str]) -> bool:
        """As in "put it in <think>...</think> tags"."""
        empty = not self.text[opening.end() : closing.start()].strip(" .…")
        return (self.prose or empty) and self.in_a_sentence(opening.start(), closing.end())


def _own_turn(marked: _Marked) -> str:
    """Without a prompt that was decoded with the reply, and without the turns that a model makes up next."""
    text, start = marked.text, 0
    first = marks.OTHER_TURN.search(text, 0, 60)
    if first and not _has_words(text[: first.start()]) and (own := marks.OWN_TURN.search(text)):
        start = 0 if marked.spoken_of(own) else own.end()
    elif (bare := marks.BARE_TURNS.match(text)) and not marked.reference.startswith(text.split()[0]):
        start = bare.end()
    if turn := next((turn for turn in marked.find(marks.OTHER_TURN) if turn.start() > start), None):
        reply = text[start : turn.start()].rstrip()
        if reply.endswith(">") and _has_words(reply) and not marked.spoken_of(turn):
            return reply
    return text[start:]


def _reasoned(marked: _Marked) -> str:
    marked = _Marked(_own_turn(marked), marked.reference, prose=marked.prose)
    text, kept, start, opening, closed = marked.text, list[str](), 0, None, False
    spoken = marked.reference.startswith(("think", "thought", "reasoning"))
    if top := marks.PRINTED.match(text) or (None if marked.prose or spoken else marks.HEADED.match(text)):
        start = top.end()
    elif text.startswith("thought\n") and not spoken:  # Gemma's channel, which it also names with none
        start = len("thought\n")
    for mark in marked.find(marks.REASONING):
        if mark.start() < start:
            continue
        if mark["opens"]:
            opening = opening or (None if marked.spoken_of(mark) else mark)
        elif mark["granite"] and not (opening and opening[0].startswith("Here")):
            continue
        elif opening:
            if not marked.shown_as_a_pair(opening, mark):
                kept.append(text[start : opening.start()])
                start, closed = mark.end(), True
            opening = None
        elif closed and mark.end() == len(text):
            text = text[: mark.start()]
        elif marked.ends_reasoning(mark):  # the chat template opened it
            kept, start, closed = [], mark.end(), True
    if not opening or (text[start : opening.start()].strip() and not marked.opens_late(opening)):
        return _joined([*kept, text[start:]])
    # Some models go on to the answer's tags without closing their reasoning.
    tags = [tag for tag in marked.find(marks.ANSWER) if tag.start() >= opening.end()][-2:]
    answered = len(tags) == 2 and tags[0]["opens"] and not tags[1]["opens"] and tags[1].end() == len(text)
    return _joined([*kept, text[start : opening.start()], text[tags[0].start() :] if answered else ""])


def _answer_tags(marked: _Marked) -> Iterator[tuple[re.Match[str] | None, re.Match[str] | None]]:
    """Each opening tag with its closing one. Either may be missing at an end of the text."""
    opening, tags = None, list(marked.find(marks.ANSWER))
    for tag in tags:
        if tag["opens"]:
            if opening and opening.start() == 0:
                yield opening, None
            opening = None if marked.spoken_of(tag) else tag
        elif opening:
            if opening["box"] or not marked.shown_as_a_pair(opening, tag):
                yield opening, tag
            opening = None
        elif tag is tags[-1] and not marked.spoken_of(tag) and not _has_words(marked.text[tag.end() :]):
            yield None, tag
    if opening and (opening.start() == 0 or not marked.prose):
        yield opening, None


def _without_tags(marked: _Marked) -> str:
    parts, start = [], 0
    for tag in (tag for pair in _answer_tags(marked) for tag in pair if tag):
        parts.append(marked.text[start : tag.start()])
        start = tag.end()
    return _joined([*parts, marked.text[start:]])


def _conclusion(marked: _Marked, *, anywhere: bool) -> str | None:
    """A box may hold just the key words of a sentence. Unless `anywhere`, it must have been introduced."""
    text = marked.text
    found = [
        (opening.start(), bool(opening["box"]), text[opening.end() : closing.start()].strip())
        for opening, closing in _answer_tags(marked)
        if opening and closing
    ]
    found = found or [(box.start(), True, _content(box)) for box in marks.BOXED.finditer(text)]
    if len({content for _, _, content in found}) != 1:
        return None
    start, box, content = found[0]
    if anywhere or not box:
        return content
    introduced = content and _INTRODUCES.search(text[max(0, start - 20) : start])
    return content if introduced and not _has_words(text.rpartition(content)[2]) else None


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, marks.TOKENS.sub("", text)))


def _content(box: re.Match[str]) -> str:
    return box[1] or box[2] or ""


def _without_tokens(text: str, reference: str = "", *, prose: bool = False) -> str:
    for pattern in (marks.BLANKS, marks.TOKENS, marks.LANGUAGE):
        marked, parts, start = _Marked(text, reference), [list[str]()], 0
        text = marked.text
        for token in marked.find(pattern) if prose else pattern.finditer(text):
            if token[0] in reference or (prose and _belongs_to_prose(marked, token)):
                continue
            parts[-1].append(text[start : token.start()])
            if pattern is not marks.BLANKS or "</s><s>" in token[0]:
                parts.append([])
            start = token.end()
        parts[-1].append(text[start:])
        text = _joined(["".join(pieces) for pieces in parts])
    return text


def _belongs_to_prose(marked: _Marked, token: re.Match[str]) -> bool:
    text, last = marked.text, token.end() == len(marked.text)
    if token.re is not marks.BLANKS:
        return not last and marked.spoken_of(token)
    if token.start() == 0:
        return "</s>" in text[token.end() : -1]
    return not last or "<s>" in text[1 : token.start()]


def _runs_together(edges: str) -> bool:
    """Whether the last character of one part and the first of the next would read as one word."""
    if any(map(str.isspace, edges)) or count_unspaced(edges):
        return False
    return edges[1].isalnum() and edges[0] not in "\"'“([*"


def _joined(parts: list[str]) -> str:
    """With one space where a mark stood between two words."""
    found: list[str] = []
    for part in filter(None, parts):
        edges = found[-1][-1] + part[0] if found else " "
        if edges == "  ":
            part = part[1:]
        elif _runs_together(edges):
            found.append(" ")
        if part:
            found.append(part)
    return "".join(found).strip()


def _unfenced(text: str, *, code_too: bool = True) -> str:
    """Without a fence around the whole, which the token limit may have left open."""
    if not (fence := _FENCE.match(text)) or not (code_too or (fence[2] or "").lower() in _NOT_CODE):
        return text
    inner = text[fence.end() :].removesuffix(fence[1])
    return text if fence[1] in inner else inner.strip()
