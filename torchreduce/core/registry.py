"""The names by which saved files know classes. A file can only pick one that is already defined."""

from typing import Any

_CLASSES: dict[str, Any] = {}
_NAMES: dict[type, str] = {}


def register(**classes: Any) -> dict[str, Any]:
    _CLASSES.update(classes)
    _NAMES.update({kind: name for name, kind in classes.items()})
    return classes


def name_of(kind: type) -> str:
    return _NAMES[kind]


def class_named(name: str) -> Any:
    if name not in _CLASSES:
        advice = "Import the module that defines it" if "." in name else "Upgrade torchreduce"
        raise ValueError(f"The file holds the unknown method {name!r}. {advice}.")
    return _CLASSES[name]
