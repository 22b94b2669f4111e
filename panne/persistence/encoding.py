"""Values as JSON and one block of numbers. Only the classes of the schema can be built."""

import functools
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.solution import Basis
from panne.families import Family
from panne.persistence.migration import StoredRecord, migrate_value
from panne.persistence.schema import BASIS_TYPES, RECORD_TYPES

_TAGS = {record_type.python_class: tag for tag, record_type in RECORD_TYPES.items()}
_BASIS_CLASSES = tuple(record_type.python_class for record_type in BASIS_TYPES.values())
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_MAX_CHARACTERS = 1 << 24  # in all string arrays, whose entries are padded to the longest
_get_type_hints = functools.cache(typing.get_type_hints)


class Encoder:
    """Converts values to JSON values, and appends their arrays to `blocks`."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            return self._encode_array(value)
        if isinstance(value, Mapping):
            return {"type": "dict", "items": [[self(k), self(v)] for k, v in value.items()]}
        if isinstance(value, Sequence):
            return [self(item) for item in value]
        return self._encode_record(value)

    def _encode_record(self, value: Any) -> dict[str, Any]:
        # The constructor of `Family` finds a family's subclass again by its name.
        tag = _TAGS.get(type(value), _TAGS[Family] if isinstance(value, Family) else None)
        if tag is None:
            raise TypeError(f"A model file cannot hold a {type(value).__name__}.")
        attributes = RECORD_TYPES[tag].attributes.items()
        return {
            "type": tag,
            "fields": {key: self(getattr(value, name)) for key, name in attributes},
        }

    def _encode_array(self, value: Array) -> dict[str, Any]:
        if value.dtype.kind not in _DTYPES:
            return {"type": "strings", "values": value.astype(str).tolist()}
        # The memory order is preserved, because it determines how products are rounded.
        order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
        dtype = _DTYPES[value.dtype.kind]
        self.blocks.append(value.astype(dtype, copy=False).ravel(order))
        return {"type": "array", "dtype": dtype, "shape": list(value.shape), "order": order}


class Decoder:
    """The inverse of `Encoder`. It reads arrays from `numbers` in their order of appearance."""

    def __init__(self, numbers: bytes, file_format: int) -> None:
        self.numbers, self.file_format = numbers, file_format
        self.offset = self.character_count = 0

    def __call__(self, value: Any) -> Any:
        return _build_objects(migrate_value(self._decode_value(value), self.file_format))

    def _decode_value(self, value: Any) -> Any:
        """Convert JSON to tuples, dicts, arrays and `StoredRecord`."""
        if isinstance(value, list):
            return tuple(map(self._decode_value, value))
        if not isinstance(value, dict):
            return value
        match tag := value["type"]:
            case "float":
                return {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}[value["value"]]
            case "array":
                return self._decode_array(value["dtype"], value["shape"], value["order"])
            case "strings":
                return self._decode_strings(value["values"])
            case "dict":
                return dict(self._decode_value(value["items"]))
        fields = {key: self._decode_value(item) for key, item in value["fields"].items()}
        return StoredRecord(tag, fields)

    def _decode_strings(self, values: list[str]) -> Array:
        self.character_count += len(values) * max(map(str.__len__, values), default=0)
        require(self.character_count <= _MAX_CHARACTERS, "an array holds too much text")
        return np.array(values, str)

    def _decode_array(self, dtype: str, shape: list[int], order: Any) -> Array:
        is_valid_shape = len(shape) <= 4 and all(type(n) is int and 0 <= n < 2**31 for n in shape)
        require(is_valid_shape and dtype in _DTYPES.values(), "an array is not valid")
        flat = np.frombuffer(self.numbers, dtype, math.prod(shape), self.offset)
        self.offset += flat.nbytes
        return flat.reshape(shape, order=order).copy("K")


def require(condition: Any, message: str) -> None:
    """Raise a `ValueError` that says what is wrong with a file, unless `condition` holds."""
    if not condition:
        raise ValueError(message)


def _build_objects(value: Any) -> Any:
    """Replace each `StoredRecord` in `value` by an instance of its class."""
    if isinstance(value, StoredRecord):
        return _build_record(value.tag, _build_objects(value.fields))
    if isinstance(value, dict):
        return {key: _build_objects(item) for key, item in value.items()}
    return tuple(map(_build_objects, value)) if isinstance(value, tuple) else value


def _build_record(tag: str, fields: dict[str, Any]) -> Any:
    require(tag in RECORD_TYPES, f"it holds an unknown type, {tag!r}")
    python_class, attributes = RECORD_TYPES[tag]
    hints = _get_type_hints(python_class)
    for key in attributes | fields:
        is_present = key in attributes and key in fields
        is_valid = is_present and _matches_hint(fields[key], hints[attributes[key]])
        require(is_valid, f"{tag}.{key} is not valid")
    return python_class(**{attributes[key]: item for key, item in fields.items()})


def _matches_hint(value: Any, hint: Any) -> bool:
    """Return whether a decoded value has the type of a field's annotation."""
    while hasattr(hint, "__value__"):  # a type alias, which may name another
        hint = hint.__value__
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return True
    if origin is typing.Union:
        return any(_matches_hint(value, argument) for argument in arguments)
    if origin in (tuple, Sequence):
        if not isinstance(value, tuple):
            return False
        if arguments == (Any, ...):  # a factor's levels, which may be very many
            return True
        if origin is Sequence or arguments[-1] is ...:
            arguments = arguments[:1] * len(value)
        return len(arguments) == len(value) and all(
            map(_matches_hint, value, arguments, strict=True)
        )
    if origin in (dict, Mapping):
        item_hint = tuple[arguments]  # type: ignore[valid-type]
        return isinstance(value, dict) and all(_matches_hint(i, item_hint) for i in value.items())
    if hint is float:
        return isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**63)
    return isinstance(value, _BASIS_CLASSES if hint is Basis else origin or hint)
