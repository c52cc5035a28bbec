"""The words of a command line, put into the form that Hydra's parser takes."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_SETTING = re.compile(r"(\+{0,2}[A-Za-z_][\w.]*)=(.+)", re.ASCII | re.DOTALL)
_PATHS = ("data.path", "data.root", "model", "resume", "run_dir")
_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|(?:\([^()]*\)|[^,])+)\s*(?:,|$)""")


def for_hydra(words: list[str]) -> list[str]:
    is_sweep = bool({"-m", "--multirun"} & set(words))
    words = [_quoted_if_needed(word, is_sweep) for word in words]
    if not any(word.startswith("resume=") for word in words):
        return words
    # A resumed run has its own data and method, whose keys the default configs may lack.
    return [f"++{word}" if word.startswith(("data.", "method.")) else word for word in words]


def _quoted_if_needed(word: str, is_sweep: bool) -> str:
    """Unless they are quoted, Hydra refuses accents, and gives brackets and commas a meaning."""
    if not (setting := _SETTING.fullmatch(word)) or setting[2][0] in "'\"" or "${" in word:
        return word
    key, value = setting.groups()
    is_path = key.lstrip("+") in _PATHS
    is_file = (is_path or key.lstrip("+") in ("data.labels", "data.metadata")) and os.path.exists(value)
    if _is_read_as_typed(key, value, is_path and not is_sweep) and not (is_file and "," in value):
        return word
    if is_file:
        return f"{key}={_quoted(value)}"
    if value[0] == "{":
        raise ValueError(f"Cannot read {word}. Put text that has special characters in single quotes.")
    if value[0] + value[-1] == "[]":
        return f"{key}=[{_items(value[1:-1])}]"
    return f"{key}={_items(value) if is_sweep else _quoted(value)}"


def _is_read_as_typed(key: str, value: str, must_be_text: bool) -> bool:
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException:
        return False
    # A folder called 2024.10 is not the number 2024.1.
    return not must_be_text or value == "null" or override.value() == value or override.is_sweep_override()


def _items(values: str) -> str:
    items = [item.strip() for item in _ITEM.findall(values)]
    return ",".join(item if _is_read_as_typed("key", item, False) else _quoted(item) for item in items)


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
