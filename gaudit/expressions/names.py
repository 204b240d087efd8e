"""Names that look alike, such as the micro sign and the Greek mu, which Python's parser would make one."""

import unicodedata
from collections.abc import Collection


def normal_form(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def name_among(typed: str, known: Collection[str]) -> str:
    """Return the known name that was typed, or else the only one that looks like it, or else its normal form."""
    if typed in known or typed.isascii():
        return typed
    normal = normal_form(typed)
    alike = [name for name in known if normal_form(name) == normal]
    return alike[0] if len(alike) == 1 else normal
