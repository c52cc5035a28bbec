"""The columns of a mixed table: their types, and their values as numbers to compare."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.dissimilarities import numeric_blocks
from torchreduce.dissimilarities.numeric_blocks import Column
from torchreduce.exceptions import UnseenLevelWarning
from torchreduce.inputs.objects import Named, coerce_input, column_names, is_from_torch
from torchreduce.inputs.rules import Rule, one_of
from torchreduce.inputs.tables import as_matrix, check_shape, listing, name_cell
from torchreduce.ops.pairs import distances
from torchreduce.runtime.warning import warn

RULES = {
    "numeric": distances.INTERVAL,
    "ordinal": distances.INTERVAL,
    "nominal": distances.CATEGORY,
    "symmetric_binary": distances.CATEGORY,
    "asymmetric_binary": distances.PRESENCE,
}
TYPE = one_of(*RULES) | Rule("a list of levels in order", lambda v: isinstance(v, list | tuple))


def as_frame(x: Any) -> pd.DataFrame:
    if isinstance(x := coerce_input(x), Named):
        return as_frame(x.values).set_axis(x.index).rename(columns=dict(enumerate(column_names(x) or ())))
    if is_from_torch(x) or scipy.sparse.issparse(x):
        x = as_matrix(x, missing=True).detach().cpu().numpy()
    elif isinstance(x, list | tuple):
        x = np.asarray(x, dtype=object)
    check_shape(x.shape)
    return pd.DataFrame(x).infer_objects()


def stack_frames(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    stacked = pd.concat([first, second.set_axis(first.columns, axis=1)])
    for name, before, after in zip(first.columns, first.dtypes, stacked.dtypes, strict=True):
        if isinstance(before, pd.CategoricalDtype) and before != after:  # pandas drops the type
            known = stacked[name].dropna().isin(before.categories).all()
            if before.ordered and not known:
                raise ValueError(f"Column {name!r} has other ordered categories in y than in x.")
            stacked[name] = stacked[name].astype(before if known else "category")
    return stacked


def learn_columns(frame: pd.DataFrame, types: Mapping[Any, Any]) -> list[Column]:
    """Each column's declared or inferred type, with its levels and range."""
    declared = {str(name): kind for name, kind in types.items()}
    if unknown := sorted(declared.keys() - set(map(str, frame.columns))):
        raise ValueError(f"types names {listing(unknown)}, but the columns are {listing(list(frame))}.")
    kinds = [declared.get(str(name)) for name in frame.columns.tolist()]
    columns = dict[int, Column]()
    for positions, block in numeric_blocks.blocks_of(frame):
        columns |= numeric_blocks.learn(block, {position: kinds[position] for position in positions})
    return [
        columns.get(position) or _learn_column(frame, position, declared)
        for position in range(frame.shape[1])
    ]


def _learn_column(frame: pd.DataFrame, position: int, declared: dict[str, Any]) -> Column:
    values, name = frame.iloc[:, position], frame.columns[position]
    kind = declared[str(name)] if str(name) in declared else _infer_type(values)
    TYPE.check(f"types[{name!r}]", kind)
    levels = _levels(values, kind)
    column = Column(type=kind if isinstance(kind, str) else "ordinal", levels=levels, low=0, span=1)
    if RULES[column["type"]] == distances.INTERVAL:
        numbers = _encode_column(frame, position, column)
        if len(seen := numbers[~np.isnan(numbers)]):
            column["low"] = float(seen.min())
            column["span"] = float(np.ptp(seen))
    return column


def encode_columns(frame: pd.DataFrame, columns: list[Column]) -> np.ndarray:
    """Float64 codes, with NaN where a value is missing and ranges scaled to 1."""
    codes = np.empty(frame.shape)
    is_done = np.zeros(frame.shape[1], bool)
    for positions, block in numeric_blocks.blocks_of(frame):
        codes.T[positions], is_done[positions] = numeric_blocks.encode(block, [columns[i] for i in positions])
    for position in np.flatnonzero(~is_done).tolist():
        codes[:, position] = _encode_column(frame, position, columns[position])
    return codes


def _infer_type(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "ordinal" if values.dtype.ordered else "nominal"
    seen = values.dropna().infer_objects()
    if seen.dtype.kind in "biuf":
        return "asymmetric_binary" if np.isin(seen.to_numpy(float), (0, 1)).all() else "numeric"
    return "numeric" if seen.dtype.kind in "mM" else "nominal"


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (bool, int, float) else str(value)


def _spelling(value: Any) -> str:
    """What a level has in common with itself read as another type: 1, 1.0 and "01"; True and "TRUE"."""
    if isinstance(value, bool) or str(value).lower() in ("true", "false"):
        return str(value).title()
    try:
        number = value if isinstance(value, int) else float(value)
    except ValueError:
        return value
    return str(int(number) if number % 1 == 0 else number)


def _levels(values: pd.Series, kind: Any) -> list[Any]:
    if not isinstance(kind, str):
        return list(dict.fromkeys(map(_plain, kind)))
    if kind in ("numeric", "asymmetric_binary"):
        return []
    if kind == "ordinal" and isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        return list(map(_plain, values.dtype.categories))
    levels = list(dict.fromkeys(map(_plain, values.dropna().unique())))
    words = {level for level in levels if isinstance(level, str)}
    levels = [level for level in levels if isinstance(level, str) or _spelling(level) not in words]
    if kind == "symmetric_binary" and len(levels) > 2:
        raise ValueError(f"Column {values.name!r} is declared binary, but holds {listing(levels)}.")
    if kind == "ordinal" and any(isinstance(level, str) for level in levels):
        raise ValueError(
            f"Column {values.name!r} is declared ordinal, but the order of {listing(levels)} is not "
            "known. Give the levels as a list in types, or use an ordered Categorical."
        )
    if kind != "ordinal" or not levels:
        return levels
    levels.sort()
    # Whole numbers that fill most of their range are codes already, though some may not occur.
    are_codes = all(float(level).is_integer() for level in levels) and levels[-1] - levels[0] < 2 * len(
        levels
    )
    return list(range(int(levels[0]), int(levels[-1]) + 1)) if are_codes else levels


def _encode_column(frame: pd.DataFrame, position: int, column: Column) -> np.ndarray:
    values = frame.iloc[:, position]
    kind = column["type"]
    levels = column["levels"]
    if kind == "numeric":
        numbers = _as_numbers(values)
        expected = "a finite number"
    elif kind == "asymmetric_binary":
        numbers = _as_numbers(values)
        expected = "0, 1, True or False"
        numbers = np.where(np.isin(numbers, (0, 1)), numbers, np.nan)
    else:
        numbers = _as_codes(values, levels, kind == "ordinal")
        expected = f"one of {listing(levels)}"
    if (wrong := ~np.isfinite(numbers) & values.notna().to_numpy()).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"The data has {_plain(values.iloc[row])!r} at {name_cell(frame, row, position)}, which is "
            f"{kind} and must be {expected}. Mend the value, or declare another type in types."
        )
    offsets = numbers - column["low"]
    # A column that never varied has no range: any other value is wholly different.
    return offsets / column["span"] if column["span"] else np.sign(offsets)


def _as_numbers(values: pd.Series) -> np.ndarray:
    if values.dtype.kind == "M":
        values = values - pd.Timestamp(0, tz=values.dt.tz)
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if values.dtype.kind not in "biuf":
        values = pd.to_numeric(values.astype(object), errors="coerce")
    return values.to_numpy(np.float64, na_value=np.nan)


def _as_codes(values: pd.Series, levels: list[Any], ordered: bool) -> np.ndarray:
    which, found = pd.factorize(values)
    code_of = {level: float(code) for code, level in enumerate(levels)}
    graded = ordered and bool(levels) and all(not isinstance(level, str) for level in levels)
    graded = graded and levels == sorted(levels)

    spelt: dict[str, list[Any]] = {}
    for level in levels:
        spelt.setdefault(_spelling(level), []).append(level)
    unseen = []

    def code(value: Any) -> float:
        if value in code_of:
            return code_of[value]
        # A column of 1, 2 and 4+ is text, and one of 1 and 2 alone is numbers, but their levels are the same.
        alike = [v for v in spelt.get(_spelling(value), ()) if isinstance(v, str) != isinstance(value, str)]
        if len(alike) == 1 or _spelling(value) in alike:
            return code_of[alike[0] if len(alike) == 1 else _spelling(value)]
        if not ordered:
            unseen.append(value)
            return -1.0
        if graded and not isinstance(value, str) and np.isfinite(value):
            return float(np.interp(value, levels, range(len(levels))))
        return np.nan

    codes = np.array([*(code(_plain(value)) for value in found), np.nan])[which]
    if unseen:
        warn(
            f"Column {values.name!r} holds {listing(unseen)}, which the fit never saw. "
            "Such a level counts as different from every known one.",
            UnseenLevelWarning,
        )
    return codes
