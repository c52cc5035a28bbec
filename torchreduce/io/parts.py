"""What readers share: optional packages, and choosing among the parts of a file."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from torchreduce.inputs.tables import listing


def optional(package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ValueError(
            f"This needs the package {package} (the '{extra}' extra): pip install {package}"
        ) from error


def choose_part(parts: dict[str, Any], key: Any, usual: tuple[str, ...], path: Path | str) -> Any:
    if not parts:
        raise ValueError(f"{path} holds no table of rows and columns.")
    wanted = [str(key)] if key is not None else list(parts) if len(parts) == 1 else usual
    for name in wanted:
        if name in parts:
            return parts[name]
    raise ValueError(f"{path} holds {listing(list(parts))}. Choose one with data.key=NAME.")


def distinct_names(names: list[str], notes: list[str]) -> list[str]:
    """Later uses of a name get a suffix, as in R: a, a.1, a.2."""
    taken = set(names)
    renamed = []
    if len(taken) == len(names) and "" not in taken:
        return names
    result: dict[str, None] = {}
    for place, name in enumerate(names):
        unique = name or f"V{place + 1}"
        count = 0
        while unique in result or (unique != name and unique in taken):
            count += 1
            unique = f"{name}.{count}"
        renamed += [unique] if unique != name else []
        result[unique] = None
    notes.append(f"Repeated or empty names of features became {listing(renamed)}.")
    return list(result)


def numbered(names: Any) -> pd.MultiIndex:
    """Each name with the count of its earlier uses, since two genes may have one symbol."""
    names = pd.Series(list(names), dtype=object)
    return pd.MultiIndex.from_arrays([names, names.groupby(names).cumcount()])
