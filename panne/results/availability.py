"""Attributes that a result cannot provide: errors for which `hasattr` returns False."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from panne.errors import DataError, OptionError


class UnsupportedAttributeError(OptionError, AttributeError):
    """An attribute that this kind of model does not support."""


class DataAttributeError(DataError, AttributeError):
    """An attribute that requires data which this model does not hold."""


class _UnsupportedProperty(property):
    """A property that only raises `UnsupportedAttributeError`."""


class AttributeErrors:
    """Makes a property's `DataError` an `AttributeError` too, as introspection requires."""

    def __dir__(self) -> list[str]:
        return [
            name
            for name in super().__dir__()
            if not isinstance(getattr(type(self), name, None), _UnsupportedProperty)
        ]

    if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute name

        def __getattribute__(self, name):
            try:
                return object.__getattribute__(self, name)
            except DataError as error:
                raise DataAttributeError(*error.args) from None


def _create_unsupported_property(name: str) -> property:
    def raise_error(self: Any) -> NoReturn:
        raise UnsupportedAttributeError(f"{name} is not available {self._where}.")

    return _UnsupportedProperty(raise_error, doc="Not available for this kind of model.")


def disable_attributes(*names: str) -> Callable[[type], Any]:
    """Return a class decorator after which accessing any of `names` raises an error."""

    def decorate_class(cls: type) -> type:
        for name in names:
            setattr(cls, name, _create_unsupported_property(name))
        return cls

    return decorate_class
