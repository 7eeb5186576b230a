"""Syntax highlighting of IL text with ANSI colours."""

import re

from domicile.ilasm.assembler.scanner import NUMBER, STRING, WORD
from domicile.ilasm.keywords import KEYWORDS, MNEMONICS

_TOKENS = re.compile(
    rf"(?P<comment>//.*)|(?P<string>{STRING})|(?P<label>IL_[0-9a-f]+:?)|(?P<bytes>\((?:\s*[0-9A-F]{{2}}\b)+\))"
    rf"|(?P<number>{NUMBER})|(?P<word>{WORD})"
)
_COLOURS = {
    "comment": 90,
    "string": 32,
    "label": 33,
    "bytes": 36,
    "number": 36,
    "directive": 35,
    "keyword": 34,
    "op": 1,
}


def _colorize_token(match: re.Match[str]) -> str:
    text, kind = match[0], match.lastgroup
    if kind == "word":
        kind = "op" if text in MNEMONICS else "keyword" if text in KEYWORDS else "directive" if text[0] == "." else None
    return f"\x1b[{_COLOURS[kind]}m{text}\x1b[0m" if kind else text


def highlight_il(text: str) -> str:
    return _TOKENS.sub(_colorize_token, text)
