"""The text of a spec file, however its editor saved it."""

import json
import re
import stat
from pathlib import Path

from gaudit.records.errors import GauditError, LimitExceeded, Location
from gaudit.spec.nodes import Document

MAX_FILE_BYTES = 32 << 20
USE_FILES = "keep large tensors in .npy files, and name them with 'file'"

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
# JSON escapes a character beyond U+FFFF as two halves, which YAML refuses. An escaped backslash starts no such pair.
_SURROGATE_PAIR = re.compile(r"(\\\\)|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_NOT_ALLOWED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def read_text(path: Path) -> str:
    data = read_start(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB", Location(str(path)), USE_FILES)
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        _refuse_binary(path, text := decode(data, "replace"))
        place = _place_after(path, decode(error.object[: error.start], "replace"), text)
        message = f"the file is not valid {error.encoding.upper()} text (byte 0x{error.object[error.start]:02x})"
        raise GauditError(message, place, "save it with the UTF-8 encoding") from None
    if control := _NOT_ALLOWED.search(text):
        _refuse_binary(path, text)
        place = _place_after(path, text[: control.start()], text)
        raise GauditError(f"the control character U+{ord(control[0]):04X} is not allowed in YAML", place, "delete it")
    if path.suffix.lower() == ".json":
        return _SURROGATE_PAIR.sub(lambda match: match[1] or json.loads(f'"{match[0]}"'), text)
    return text


def _refuse_binary(path: Path, text: str) -> None:
    """Saving again, or deleting a character, is no advice for a file that was never text."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json") and _NOT_ALLOWED.search(text):
        hint = "a spec is a YAML file, and a model's name ends in .onnx"
        raise GauditError("this is a binary file, not a spec or an ONNX model", Location(str(path)), hint) from None


def read_start(path: Path, size: int) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise GauditError("this is a folder, not a file", Location(str(path)))
        with path.open("rb") as file:
            return file.read(min(size, status.st_size) if stat.S_ISREG(status.st_mode) else size)
    except OSError as error:
        raise GauditError(f"cannot read the file: {str(error.strerror).lower()}", Location(str(path))) from None


def decode(data: bytes, errors: str = "strict") -> str:
    text = data.decode(json.detect_encoding(data), errors).lstrip("\ufeff").removesuffix("\x1a")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # As in text copied from a web page.
    return re.sub("\r\r?\n|\r", "\n", text)


def document_of(path: Path, text: str) -> Document:
    return Document(path, _LINE_BREAK.split(text.removesuffix("\n")))


def _place_after(path: Path, before: str, text: str) -> Location:
    lines = _LINE_BREAK.split(before)
    return document_of(path, text).locate(len(lines) - 1, len(lines[-1]))
