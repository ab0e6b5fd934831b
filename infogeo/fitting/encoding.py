"""Objects as JSON and arrays, and back, without running anything that the JSON names.

A record (a dataclass, Module or NamedTuple) is its class's bare name and its fields. A field at its default is
left out, so a later release can move a class or give it a new field and still read the file. Code is never
written: it leaves a slot, which the user's own object fills on loading.
"""

import collections
import dataclasses
import functools
import importlib
import pkgutil
import sys
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from infogeo.numerics.module import Module
from infogeo.numerics.status import Status

MISMATCH = "The family or model that was passed is not the one that was saved"
_ONLY_FOR_FITTING = {("Mixture", "guide")}


def _is_record(kind: Any) -> bool:
    is_named_tuple = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or (isinstance(kind, type) and dataclasses.is_dataclass(kind))


def _is_own(kind: type) -> bool:
    return kind.__module__.startswith("infogeo.")


def _defaults(kind: Any) -> dict[str, Any]:
    """Each field's default, or MISSING."""
    name = kind.__name__
    if not dataclasses.is_dataclass(kind):
        return {field: kind._field_defaults.get(field, dataclasses.MISSING) for field in kind._fields}
    return {
        field.name: None if (name, field.name) in _ONLY_FOR_FITTING else field.default
        for field in dataclasses.fields(kind)
    }


@functools.cache
def _own_types() -> dict[str, list[type]]:
    """infogeo's records by name."""
    for layer in ("families", "priors", "models"):
        for module in pkgutil.walk_packages(
            importlib.import_module(f"infogeo.{layer}").__path__, f"infogeo.{layer}."
        ):
            importlib.import_module(module.name)
    types = collections.defaultdict(list)
    for name in [name for name in sys.modules if name.startswith("infogeo.")]:
        for kind in vars(sys.modules[name]).values():
            if _is_record(kind) and kind.__module__ == name:
                types[kind.__name__].append(kind)
    return dict(types)


class Supplies(NamedTuple):
    """What a file cannot hold."""

    types: dict[str, type]
    """A user's own records, by name."""
    objects: dict[str, list[Any]]
    """A user's functions and such, by the field that holds them, in order."""

    @classmethod
    def of(cls, given: Any) -> "Supplies":
        items = list(given) if type(given) in (list, tuple) else [given]
        encoder = Encoder()
        encoder.supplies.types.update({item.__name__: item for item in items if _is_record(item)})
        encoder.encode([item for item in items if not isinstance(item, type)])
        return encoder.supplies


class Encoder:
    def __init__(self):
        self.arrays: list[np.ndarray] = []
        self.supplies = Supplies({}, {})

    def encode(self, value: Any, slot: str = "") -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is Status:
            return {"status": value.name}
        if eqx.is_array(value) and not jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            self.arrays.append(np.asarray(value))
            return {"array" if value.ndim or kind is np.ndarray else "number": f"{len(self.arrays) - 1}.npy"}
        if kind in (tuple, list):
            return {kind.__name__: [self.encode(item, slot) for item in value]}
        if kind is dict:
            return {"dict": [[self.encode(key, slot), self.encode(item, slot)] for key, item in value.items()]}
        if _is_record(kind) and (_is_own(kind) or isinstance(value, Module) or not callable(value)):
            return self._record(value)
        self.supplies.objects.setdefault(slot, []).append(value)
        return {"supplied": slot, "position": len(self.supplies.objects[slot]) - 1}

    def _record(self, value: Any) -> dict[str, Any]:
        kind, fields = type(value), {}
        for name, default in _defaults(kind).items():
            item = None if (kind.__name__, name) in _ONLY_FOR_FITTING else getattr(value, name)
            if not (type(item) is type(default) and not eqx.is_array(item) and item == default):
                fields[name] = self.encode(item, f"{kind.__name__}.{name}")
        if not _is_own(kind):
            self.supplies.types[kind.__name__] = kind
        return {"type" if _is_own(kind) else "supplied type": kind.__name__, "fields": fields}


@dataclasses.dataclass
class Decoder:
    arrays: dict[str, np.ndarray]
    supplies: Supplies | None
    filled: set[str] = dataclasses.field(default_factory=set)

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"status": name}:
                return Status[name]
            case {"array": name}:
                return self.arrays[name]
            case {"number": name}:
                return self.arrays[name][()]
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"supplied": slot, "position": position}:
                return self._supplied(slot, position)
            case {"supplied type": name, "fields": fields}:
                if self.supplies is None or name not in self.supplies.types:
                    raise ValueError(f"The fit holds your own {name}. Pass it: ig.load(path, family=…).")
                return self._record(name, [self.supplies.types[name]], fields)
            case {"type": name, "fields": fields}:
                return self._record(name, _own_types().get(name, []), fields)
        raise KeyError(f"{node!r:.60}")

    def _supplied(self, slot: str, position: int) -> Any:
        if self.supplies is None:
            raise ValueError(
                "The fit holds code of your own, such as a psi, and files hold no code. Build that family or model "
                "again and pass it: ig.load(path, family=…)."
            )
        if not (given := self.supplies.objects.get(slot)):
            raise ValueError(f"{MISMATCH}: it lacks {slot}.")
        self.filled.add(slot)
        return given[position % len(given)]  # a family may appear more than once, as in its own prior

    def _record(self, name: str, kinds: list[type], fields: dict[str, Any]) -> Any:
        """The record of whichever of these classes has such fields."""
        for kind in kinds:
            defaults = _defaults(kind)
            required = {field for field, default in defaults.items() if default is dataclasses.MISSING}
            if not required <= set(fields) <= set(defaults):
                continue
            values = defaults | {field: self.decode(node) for field, node in fields.items()}
            if issubclass(kind, tuple):
                return tuple.__new__(kind, values.values())
            record = object.__new__(kind)
            for field, value in values.items():
                object.__setattr__(record, field, value)
            return record
        raise ValueError(
            f"The file holds a {name} with the fields {sorted(fields)}, which this infogeo does not know. "
            "It may come from a newer release."
        )
