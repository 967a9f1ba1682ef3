"""Traditional characters as simplified ones."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

_KANA_SHARE = 0.1  # of a reference's words, from which it is Japanese
# Pairs that OpenCC converts one way only. The last is a character that it takes for Taiwan's form of another.
_PAIRS = (
    "揹背 伕夫 甯宁 薰熏 甦苏 鎗枪 濬浚 拏拿 燄焰 瑯琅 澂澄 荳豆 籐藤 觔斤 菓果 隄堤 "
    "暱昵 馀余 锺钟 讬托 谘咨 迳径 钜巨 妳你 牠它 麺面 么么"
)
_ALSO = {pair[0]: pair[1] for pair in _PAIRS.split()}
_BY_CONTEXT = re.compile("[藉覆瞭沈鍊坏哩畫俱彷甚]")  # each is simplified in two ways


def is_han(word: str) -> bool:
    return len(word) == 1 and ("\u3400" <= word <= "\u9fff" or "\U00020000" <= word <= "\U0003134f")


def is_kana(word: str) -> bool:
    return len(word) == 1 and "\u3041" <= word <= "\u30ff"


def applies(kana: Any, words: Any) -> Any:
    """By a reference's counts. In Japanese, 機 and 机 are two words."""
    return kana <= _KANA_SHARE * words


@cache
def _converters() -> list[Callable[[str], str]]:
    import opencc

    return [opencc.OpenCC(name).convert for name in ("t2s", "tw2s", "hk2s")]


def simplified(word: str) -> str:
    return _simplified(word) if is_han(word) else word


def by_context(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The place and the form of each character that its neighbours simplify in another way."""
    text = "".join(word if is_han(word) else " " for word in words)
    if _BY_CONTEXT.search(text) and len(converted := _converters()[0](text)) == len(text):
        converted = converted.replace("甚么", "什么")
        for found in _BY_CONTEXT.finditer(text):
            if simplified(form := converted[found.start()]) != simplified(found[0]):
                yield found.start(), form


@cache
def _simplified(character: str) -> str:
    seen = [character]
    while True:
        forms = (convert(seen[-1]) for convert in _converters())
        other = _ALSO.get(seen[-1]) or next((form for form in forms if form != seen[-1]), seen[-1])
        if other in seen:
            return min(seen[seen.index(other) :])
        seen.append(other)
