"""What a saved config may construct. A run's folder can come from anyone."""

import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import OmegaConf

_OWN_PACKAGES = ("torchreduce.", "lightning.")


def refuse_foreign_code(saved: Any, composed: dict[str, Any], config_folders: Iterable[Path]) -> None:
    """A class is allowed if it is a method or data module of ours or Lightning's, or is named again now."""
    for text in _texts(saved):
        if "${" in text:  # a run saves its settings resolved
            raise ValueError(f"Cannot resume: config.yaml holds the interpolation {text!r}.")
    named = set(_targets(composed))
    foreign = [target for target in _targets(saved) if target not in named and not _is_own(target)]
    for path in (path for folder in config_folders if foreign for path in folder.rglob("*.yaml")):
        named |= set(_targets(OmegaConf.to_container(OmegaConf.load(path))))
    for target in foreign:
        if target not in named:
            raise ValueError(
                f"Cannot resume: config.yaml names {target}, which is not one of torchreduce's classes. "
                f"If you trust it, name it again, by --config-dir or as in data._target_={target}."
            )


def built(settings: dict[str, Any]) -> Any:
    """The object that settings describe. They are the user's own, or have passed `refuse_foreign_code`."""
    # Hydra also checks the module that defines a class, which a short name does not give.
    packages = [f"{target.partition('.')[0]}.*" for target in _targets(settings)]
    return instantiate(settings, _convert_="all", _execution_whitelist_=packages)


def _is_own(target: str) -> bool:
    if not target.startswith(_OWN_PACKAGES):  # even importing another module would run it
        return False
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError):
        return False
    if not isinstance(found, type) or not found.__module__.startswith(_OWN_PACKAGES):
        return False
    return any(
        base.__name__ in ("Reducer", "TableDataModule", "LightningDataModule") for base in found.__mro__
    )


def _targets(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and "_target_" in config:
        yield str(config["_target_"])
    for part in _parts(config):
        yield from _targets(part)


def _texts(config: Any) -> Iterator[str]:
    if isinstance(config, str):
        yield config
    for part in _parts(config):
        yield from _texts(part)


def _parts(config: Any) -> Iterable[Any]:
    return config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
