"""Reading protobuf files and external data, which may be damaged or come from a stranger."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, serialization

from gaudit.engine.memory import reserve_bytes
from gaudit.records.errors import GauditError, LimitExceeded, Location
from gaudit.records.other_models import refuse_other_models

MAX_FILE_SIZE = 2**31  # Protobuf's own limit. Larger models keep their weights as external data.
_LFS_POINTER = b"version https://git-lfs"

Proto = TypeVar("Proto", bound=Message)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Give errors that have no place yet this file as their place."""
    try:
        yield
    except GauditError as error:
        error.location = error.location or Location(str(path))
        raise


def read_proto(path: Path, proto: Proto, kind: str) -> Proto:
    """Read an ONNX `kind` of the type of `proto`. The file's suffix tells a text format from the binary one."""
    try:
        if path.exists() and not path.is_file():
            raise GauditError(f"the {kind} is not a regular file")
        if (size := path.stat().st_size) > MAX_FILE_SIZE:
            raise LimitExceeded(f"the {kind} file is larger than 2 GiB, which is the most that ONNX allows")
        reserve_bytes(2 * size, f"this {kind} file")  # Its bytes, and what they are parsed into.
        content = path.read_bytes()
    except OSError as error:
        raise GauditError(f"cannot read the {kind}: {str(error.strerror).lower()}") from None
    if not content:
        raise GauditError(f"the {kind} file is empty")
    if content.startswith(_LFS_POINTER):
        raise GauditError(f"the file is a Git LFS pointer, not the {kind} itself", hint="fetch it with 'git lfs pull'")
    if (form := serialization.registry.get_format_from_file_extension(path.suffix.lower())) and form != "protobuf":
        return _parse_text(content, form, proto, kind)
    try:
        proto.ParseFromString(content)
    except (DecodeError, UnicodeDecodeError):
        refuse_other_models(path)
        raise GauditError(f"the file is truncated, damaged or not an ONNX {kind}") from None
    return proto


def _parse_text(content: bytes, form: str, proto: Proto, kind: str) -> Proto:
    try:
        with warnings.catch_warnings(action="ignore"):  # That one of the formats is experimental.
            return serialization.registry.get(form).deserialize_proto(
                content.decode(json.detect_encoding(content)), proto
            )
    except MemoryError:
        raise
    except Exception as error:  # Each of the three parsers has exceptions of its own.
        said = error.args[0] if error.args else None  # That of the onnx package speaks in bytes.
        cause = " ".join((said.decode(errors="replace") if isinstance(said, bytes) else str(error)).split())
        if len(cause) > 300:  # It quotes the whole line, between the place and the reason.
            cause = f"{cause[:150]} ... {cause[-150:]}"
        raise GauditError(f"the file is not an ONNX {kind} in the {form} format: {cause}") from None


def read_external(tensor: TensorProto, owner: Path, at_most: int) -> bytes:
    """Read the bytes of a tensor that the file `owner` keeps in another file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"the external data '{location}' of tensor '{tensor.name}'"
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", at_most))
        path = (owner.parent / location).resolve()
        # A model that is itself a link, as in a Hugging Face cache, has its data beside its target.
        if not any(path.is_relative_to(folder) for folder in (owner.parent.resolve(), owner.resolve().parent)):
            raise GauditError(f"{subject} lies outside the model's folder", hint="copy it into that folder")
        if not path.is_file():
            raise GauditError(f"{subject} is missing", hint="keep that file beside the model")
        if offset < 0 or not 0 <= length <= at_most:
            raise ValueError
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise GauditError(f"{subject} is a Git LFS pointer", hint="fetch it with 'git lfs pull'")
            file.seek(offset)
            content = file.read(length)
    except OSError as error:
        raise GauditError(f"cannot read {subject}: {str(error.strerror).lower()}") from None
    except (ValueError, TypeError, OverflowError, RuntimeError):
        raise GauditError(f"{subject} has an invalid location, offset or length") from None
    if "length" in entries and len(content) < length:
        raise GauditError(f"{subject} is truncated")
    return content
