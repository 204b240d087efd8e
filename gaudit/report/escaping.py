"""Keeping users' text as text, whatever it holds."""

import re
import shlex

# Control characters, line separators, bidirectional controls, lone surrogates, and the two that XML forbids.
_ACTIVE = r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def visible(text: str) -> str:
    """Spell out, as Python would, each character that a terminal, a parser or a browser would act on."""
    return text if text.isprintable() else re.sub(_ACTIVE, lambda match: ascii(match[0])[1:-1], text)


def encodable(text: str) -> str:
    """Spell out lone surrogates only, for formats that can hold any other character."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def shell_word(word: str) -> str:
    """Quote a word for a shell. One that holds an active character takes the form `$'...'`, which spells it out."""
    if not re.search(_ACTIVE, word):
        return shlex.quote(word)
    quoted = word.replace("\\", "\\\\").replace("'", "\\'")
    return f"$'{re.sub(_ACTIVE, _shell_bytes, quoted)}'"


def _shell_bytes(match: re.Match[str]) -> str:
    stands_for_a_byte = "\udc80" <= match[0] <= "\udcff"  # As Python reads a file name that is not UTF-8.
    data = match[0].encode("utf-8", "surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in data)
