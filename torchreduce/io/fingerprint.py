"""A digest of a table, by which a resumed run knows that its data has not changed."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from torchreduce.io.table import Table, stored_parts


def fingerprint(table: Table) -> str:
    """Of the values, their order and the columns' names. It does not depend on the version of pandas."""
    values = table.values
    if not isinstance(values, pd.DataFrame):
        return digest_of(table, stored_parts(values))
    if (values.dtypes == np.float64).all():  # at once, since a wide table has many columns
        return digest_of(table, [values.to_numpy().T])
    return digest_of(table, (part for _, column in values.items() for part in _column_parts(column)))


def earlier_fingerprints(table: Table) -> Iterator[str]:
    """Those that 0.1 and 0.2 may have given it. They used pandas' hash, which follows the unit of a date."""
    if isinstance(values := table.values, pd.DataFrame):
        dates = [name for name, dtype in values.dtypes.items() if dtype.kind in "Mm"]
        for unit in (None, "ns", "us", "s") if dates else (None,):
            frame = (
                values.assign(**{name: values[name].dt.as_unit(unit) for name in dates}) if unit else values
            )
            yield digest_of(table, [pd.util.hash_pandas_object(frame, index=False).to_numpy()])


def _column_parts(column: pd.Series) -> list[np.ndarray]:
    if column.dtype.kind in "biuf":
        return [column.to_numpy(float, na_value=np.nan)]
    if column.dtype.kind in "Mm":
        return [column.dt.as_unit("us").array.asi8]
    codes, found = pd.factorize(column)
    return [codes.astype(np.int64), np.frombuffer(repr(list(map(str, found))).encode(), np.uint8)]


def digest_of(table: Table, parts: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(repr((table.values.shape, table.features)).encode())
    side = (column for frame in table.side.values() for _, column in frame.items())
    for part in itertools.chain(parts, *map(_column_parts, side)):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()[:32]
