"""Python values as a short YAML spec that loads back exactly."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from gaudit.records.case import DtypeArgument, Source
from gaudit.records.dtypes import widen
from gaudit.spec.scalars import FEWEST_PRINTED_DECIMALS, printed_digits, resolve

_WIDTH = 120


def dump_spec(mapping: Mapping[str, Any]) -> str:
    """Return the text of a spec. Values may be arrays, paths, `Source`s and `DtypeArgument`s."""
    text = yaml.dump(_plain(mapping), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)
    return text.replace("\N{NO-BREAK SPACE}", "\\_")  # Unescaped, it would load as a plain space.


def _plain(value: Any, key: object = None) -> Any:
    if isinstance(value, Source):
        return value.text
    if isinstance(value, DtypeArgument):
        return {"dtype": value.name}
    if isinstance(value, np.ndarray | np.generic):
        if value.size or value.ndim == 1:
            return widen(value).tolist()
        return [] if key == "value" else {"value": [], "shape": list(value.shape)}
    if isinstance(value, Mapping):
        plain = {name: _plain(item, name) for name, item in value.items()}
        if isinstance(array := value.get("value"), np.ndarray) and not array.size:
            plain["shape"] = list(array.shape)  # Which an empty list cannot show.
        return plain
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if resolve(data) == data else "'"
        if "\n" in data:
            style = "|"
        if not data.replace("\n", "").isprintable():
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_float(self, data: float) -> yaml.ScalarNode:
        """An expected 0.0001 would be read as a printed value, good to four decimals. 1.0e-04 is not."""
        node = super().represent_float(data)
        scientific = np.format_float_scientific(data, trim="0")
        if printed_digits(scientific)[0] < FEWEST_PRINTED_DECIMALS <= printed_digits(node.value)[0]:
            node.value = scientific
        return node

    def represent_complex(self, data: complex) -> yaml.ScalarNode:
        real, imag = (
            self.represent_float(part).value.replace(".inf", "inf").replace(".nan", "nan")
            for part in (data.real, data.imag)
        )
        return self.represent_scalar("tag:yaml.org,2002:str", f"{real}{'' if imag.startswith('-') else '+'}{imag}j")

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flow = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, is_flow)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        is_tensor = any(key in data for key in ("value", "shape", "file")) and "fill" not in data
        return self.represent_mapping("tag:yaml.org,2002:map", data, is_tensor)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(float, _Dumper.represent_float)
_Dumper.add_representer(complex, _Dumper.represent_complex)
_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(dict, _Dumper.represent_dict)
