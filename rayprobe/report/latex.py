"""Turns any text into LaTeX that sets it as it is."""

import unicodedata
from collections.abc import Iterable

_SPELT_OUT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "ε": r"$\varepsilon$",
    "∞": r"$\infty$",
    "≤": r"$\le$",
    "±": r"$\pm$",
    "σ": r"$\sigma$",
    "α": r"$\alpha$",
    "×": r"$\times$",
    "°": r"$^\circ$",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}
# What pdfLaTeX sets with its default fonts: these accents on a plain letter, and these letters.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_LETTERS = "ßøØæÆœŒłŁ–—“”‘’"


def escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _SPELT_OUT:
        return _SPELT_OUT[character]
    if not character.isprintable():
        return " "
    parts = unicodedata.normalize("NFD", character)
    is_accented = len(parts) == 2 and parts[0].isascii() and parts[1] in _ACCENTS
    if character.isascii() or character in _LETTERS or is_accented:
        return character
    return rf"\ifdefined\Umathcode {character}\else ?\fi{{}}"  # Only XeTeX and LuaTeX can set it.


def as_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
