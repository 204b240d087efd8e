"""What an unquoted YAML scalar means. Unlike YAML 1.1, `1e-5` and `nan` are numbers, and `1:30` and dates are text."""

import re

FEWEST_PRINTED_DECIMALS = 4  # A number with so many is taken to be pasted, and good only to its last one.

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL", "None")),
    **{spelling: True for word in ("true", "yes", "on") for spelling in (word, word.title(), word.upper())},
    **{spelling: False for word in ("false", "no", "off") for spelling in (word, word.title(), word.upper())},
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}(?:_[0-9]{1,9}){0,9}")
_BASED_INTEGER = re.compile(r"[-+]?0(?:x[0-9a-fA-F]{1,64}|o[0-7]{1,64}|b[01]{1,64})")
_DECIMAL = re.compile(r"[-+]?(?=\.?[0-9])(?:[0-9]++(?:_[0-9]++)*+)?(?:\.([0-9]*+))?(?:[eE]([-+]?[0-9]{1,9}))?")
_NON_FINITE = re.compile(r"[-+]?\.?(?:inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_PART = r"(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,9})?|inf|nan)"
_COMPLEX = re.compile(rf"(?:([-+]?{_PART}) *+(?=[-+]))?([-+]? *+{_PART})j")


def resolve(text: str) -> bool | int | float | complex | str | None:
    if text in _WORDS:
        return _WORDS[text]
    if parts := complex_parts(text):
        return complex(*map(float, parts))
    number = parse_number(text)
    return text if number is None else number


def parse_number(text: str) -> int | float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _NON_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return int(text, 0) if _BASED_INTEGER.fullmatch(text) else None


def complex_parts(text: str) -> tuple[str, str] | None:
    """Return the text of each part of `1+2j`, `2j` or `(1+2j)`."""
    bare = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    match = bare.endswith("j") and _COMPLEX.fullmatch(bare.replace("\N{MINUS SIGN}", "-"))
    return (match[1] or "0", match[2].replace(" ", "")) if match else None


def printed_digits(text: str) -> tuple[int, int | None]:
    """Return how many digits follow a number's point, and its exponent if it has one."""
    if not (match := _DECIMAL.fullmatch(text.replace("\N{MINUS SIGN}", "-"))):
        return 0, None
    return len(match[1] or ""), int(match[2]) if match[2] else None
