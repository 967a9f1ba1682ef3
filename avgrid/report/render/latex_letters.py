"""Letters of names and places that pdfLaTeX refuses unless the paper loads more packages."""

import unicodedata
from functools import cache

_REFUSED = "ĦħĸĿŀŉŦŧſ"
_IN_T1 = "ĄąĘęĮįŲųÐÞðþĐđŊŋ«»„‚‹›"  # noqa: RUF001
_FURTHER = "—‘’“”•€←→‰™ȘșȚț"  # noqa: RUF001
_LIKE = {"ʻ": "`", "ʼ": "'", "ʿ": "`", "ʾ": "'", "′": "$'$", "″": "$''$", "ħ": r"$\hbar$", "‐": "-", "‑": "-"}  # noqa: RUF001
_LIKE |= {"≈": r"$\approx$", "≠": r"$\neq$", "∞": r"$\infty$"}
# By their code points. Accents of mathematics stand on one another, and those of text do not.
_ABOVE = {0x300: "grave", 0x301: "acute", 0x302: "hat", 0x303: "tilde", 0x304: "bar", 0x306: "breve"}
_ABOVE |= {0x307: "dot", 0x308: "ddot", 0x30A: "mathring", 0x30C: "check"}
_BELOW = {0x323: "d", 0x327: "c", 0x331: "b"}
_HOOK, _HORN = 0x309, 0x31B
_GREEK = dict(zip("αβγδεζηθκλμπρστφχψωΓΔΘΛΠΣΦΨΩ", [
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu", "pi",
    "rho", "sigma", "tau", "phi", "chi", "psi", "omega",
    "Gamma", "Delta", "Theta", "Lambda", "Pi", "Sigma", "Phi", "Psi", "Omega",
], strict=True))  # fmt: skip


def for_any_engine(text: str) -> str:
    """XeLaTeX and LuaLaTeX get each letter as it is. Words in other scripts need one of them."""
    if text.isascii():
        return text
    import regex

    text = unicodedata.normalize("NFC", text)
    lone_greek = r"(?<!\p{Greek})\p{Greek}(?!\p{Greek})"
    pattern = rf"{lone_greek}|\p{{Latin}}\p{{M}}*|[^\x00-\x7f\p{{L}}\p{{M}}\p{{N}}]\p{{M}}*|[ʻʼʿʾ]"
    return regex.sub(pattern, lambda found: _either(found[0]), text)


@cache
def _either(letter: str) -> str:
    plain = _for_pdflatex(letter)
    return letter if plain == letter else rf"\ifdefined\Umathcode{{}}{letter}\else{{}}{plain}\fi{{}}"


def _for_pdflatex(letter: str) -> str:
    if letter in _LIKE:
        return _LIKE[letter]
    if letter in _GREEK:
        return f"$\\{_GREEK[letter]}$"
    if len(letter) == 1:
        if letter in _IN_T1:
            return rf"{{\fontencoding{{T1}}\selectfont {letter}}}"
        if letter in _FURTHER or (ord(letter) < 0x180 and letter not in _REFUSED):
            return letter
    if (kind := unicodedata.category(letter[0])) in ("Zs", "Cf"):
        return "~" if kind == "Zs" else ""
    base, *marks = list(unicodedata.normalize("NFD", letter))
    codes = [*map(ord, marks)]
    if not (base.isascii() and base.isalpha() and {*codes} <= {*_ABOVE, *_BELOW, _HOOK, _HORN}):
        return "".join(f"(U+{ord(each):04X})" for each in letter)
    if base in "ij" and {*codes} & {*_ABOVE, _HOOK}:
        base = f"\\{base}{{}}"
    for code in (code for code in codes if code in _BELOW):
        base = f"\\{_BELOW[code]}{{{base}}}"
    for code in (code for code in codes if code in _ABOVE):
        base = rf"\mbox{{$\{_ABOVE[code]}{{\mbox{{{base}}}}}$}}"
    if _HOOK in codes:
        base = rf"\mbox{{$\mathop{{\mbox{{{base}}}}}\limits^{{\smash{{\raisebox{{-.1ex}}{{,}}}}}}$}}"
    return base + (r"\kern-.1em\raisebox{-.4ex}{'}" if _HORN in codes else "")
