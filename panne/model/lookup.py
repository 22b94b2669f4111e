"""Finding a term by any name that users would give it."""

import re
from collections.abc import Iterable
from functools import cached_property

from panne.design.spec import Spec
from panne.errors import OptionError, suggest
from panne.model.units import sources

_OPTION = re.compile(r",(degree|select|period|shape|df|max_df|isotropic)=[^,)]*")
_BY = re.compile(r"(s|te)\((.*),by=(.*)\)")


def stem(spec: Spec, position: int) -> str:
    """Return a term's label without its ``by=`` level."""
    term = spec.terms[position]
    if term.by is None or term.by_level is None:
        return term.label
    return term.label.removesuffix(f"[{(spec.variables[term.by].levels or ())[term.by_level]}]")


def by_stem(spec: Spec, positions: Iterable[int]) -> dict[str, list[int]]:
    """Gather the levels of each ``by=`` term; every other term stands alone."""
    groups: dict[str, list[int]] = {}
    for position in positions:
        groups.setdefault(stem(spec, position), []).append(position)
    return groups


def find_term(spec: Spec, name: str) -> list[int]:
    """Return the position of an ``s()`` term, or those of all its ``by=`` levels."""
    return _Names(spec).find(name)


def find_terms(spec: Spec, names: str | Iterable[str]) -> list[int]:
    """Return the positions of one or several terms, or of ``"all"``."""
    if isinstance(names, str) and names == "all":
        return list(range(len(spec.terms)))
    several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = list(names) if several else [str(names)]
    known = _Names(spec)
    return list(dict.fromkeys(j for name in listed for j in known.find(name)))


class _Names:
    """An index of the terms' names, so that finding many costs no more than listing them."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.labels = spec, [term.label for term in spec.terms]
        self.exact = {label: j for j, label in reversed(list(enumerate(self.labels)))}

    @cached_property
    def loose(self) -> list[dict[str, list[int]]]:
        """The positions under each way of naming, the most specific first."""
        indexes: list[dict[str, list[int]]] = [{}, {}, {}]
        for position, label in enumerate(self.labels):
            names = label, stem(self.spec, position), call(self.spec, position)
            for index, name in zip(indexes, names, strict=True):
                index.setdefault(_squeeze(name), []).append(position)
        return indexes

    @cached_property
    def by_columns(self) -> list[dict[str, list[int]]]:
        """The same, with each column in place of its transform."""
        indexes: list[dict[str, list[int]]] = [{}, {}, {}]
        for position, label in enumerate(self.labels):
            written, own = call(self.spec, position), _by_columns(self.spec, position)
            names = label, stem(self.spec, position), written
            for index, name in zip(indexes, names, strict=True):
                index.setdefault(_squeeze(name.replace(written, own, 1)), []).append(position)
        return indexes

    def groups(self, name: str) -> dict[str, list[int]]:
        """Return the terms that a name could mean, by the most specific way of naming."""
        if isinstance(name, str) and name in self.exact:
            return {name: [self.exact[name]]}
        if "period" in str(name):  # a label may hold that, which its key leaves out
            written = _BY.sub(r"\1(\2):\3", _squeeze(name))
            for index in self.loose[:2]:
                if written in index:
                    return by_stem(self.spec, index[written])
        key = _key(name)
        for way in ("loose", "by_columns"):
            for index in getattr(self, way):
                if found := index.get(key, []) + index.get(f"s({key})", []):
                    return by_stem(self.spec, sorted(found))
        return {}

    def find(self, name: str) -> list[int]:
        spec, labels, groups = self.spec, self.labels, self.groups(name)
        if len(groups) > 1:
            raise OptionError(f"{name!r} could mean {' or '.join(groups)}; say which.")
        if groups:
            return groups.popitem()[1]
        if any(name == label for label, _, _ in spec.ordinary_terms):
            raise OptionError(f"{name!r} is an ordinary term; its coefficients are in params.")
        hint = suggest(name, labels) or suggest(f"s({name})", labels)
        if labels and not hint:
            hint = f" It has {', '.join(labels[:8])}{' and more' * (len(labels) > 8)}."
        raise OptionError(f"The model has no s() term {name!r}.{hint}")


def has_term(spec: Spec, name: str) -> bool:
    """Tell whether a name stands for one or more ``s()`` terms."""
    return bool(_Names(spec).groups(name))


def is_named(name: str, labels: Iterable[str]) -> bool:
    """Tell whether a name is one of some labels, but for spaces and backticks."""
    return _squeeze(name) in map(_squeeze, labels)


def in_own_units(spec: Spec, position: int, name: str) -> bool:
    """Tell whether a name gives a term by its columns, as ``x`` or ``s(x)`` does ``s(log(x))``."""
    key = _key(name)
    own = _by_columns(spec, position)
    return own != call(spec, position) and (
        f"s({key})" == _squeeze(own) or key.startswith(_squeeze(own))
    )


def _by_columns(spec: Spec, position: int) -> str:
    """Return a term's call with the column in place of each transform of a single one."""
    variables = [spec.variables[column] for column in spec.terms[position].columns]
    names = [own[0] if len(own := sources(spec, v)) == 1 else v.label for v in variables]
    return _called(spec, position, names)


def _called(spec: Spec, position: int, names: Iterable[str]) -> str:
    return f"{'te' if spec.terms[position].kind == 'te' else 's'}({', '.join(names)})"


def _key(name: object) -> str:
    return _BY.sub(r"\1(\2):\3", _OPTION.sub("", _squeeze(name)))


def call(spec: Spec, position: int) -> str:
    """Return a term's label without its ``by=``."""
    return _called(spec, position, (spec.variables[c].label for c in spec.terms[position].columns))


def _squeeze(name: object) -> str:
    return re.sub(r"[\s`]", "", str(name))
