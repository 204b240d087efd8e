"""The text of a spec file, however its editor saved it."""

import codecs
import re
import stat
from pathlib import Path

from gaudit.records.errors import GauditError, LimitExceeded, Location
from gaudit.spec.nodes import Document

MAX_FILE_BYTES = 32 << 20
USE_FILES = "keep large tensors in .npy files, and name them with 'file'"

# As YAML has it: a byte order mark, or else the zero bytes around a first character that is ASCII.
_ENCODINGS = (
    (re.compile(codecs.BOM_UTF32_LE + rb"|[^\0]\0\0\0"), "utf-32-le"),
    (re.compile(codecs.BOM_UTF32_BE + rb"|\0\0\0[^\0]"), "utf-32-be"),
    (re.compile(codecs.BOM_UTF16_LE + rb"|[^\0]\0"), "utf-16-le"),
    (re.compile(codecs.BOM_UTF16_BE + rb"|\0[^\0]"), "utf-16-be"),
)
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_NOT_ALLOWED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def read_text(path: Path) -> str:
    data = read_start(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB", Location(str(path)), USE_FILES)
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        place = _place_after(path, decode(data[: error.start], "replace"), decode(data, "replace"))
        message = f"the file is not valid {error.encoding.upper()} text (byte 0x{data[error.start]:02x})"
        raise GauditError(message, place, "save it with the UTF-8 encoding") from None
    if control := _NOT_ALLOWED.search(text):
        place = _place_after(path, text[: control.start()], text)
        raise GauditError(f"the control character U+{ord(control[0]):04X} is not allowed in YAML", place, "delete it")
    return text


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
    encoding = next((name for start, name in _ENCODINGS if start.match(data)), "utf-8")
    text = data.decode(encoding, errors).lstrip("\ufeff").removesuffix("\x1a")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # As in text copied from a web page.
    return re.sub("\r\r?\n|\r", "\n", text)


def document_of(path: Path, text: str) -> Document:
    return Document(path, _LINE_BREAK.split(text.removesuffix("\n")))


def _place_after(path: Path, before: str, text: str) -> Location:
    lines = _LINE_BREAK.split(before)
    return document_of(path, text).locate(len(lines) - 1, len(lines[-1]))
