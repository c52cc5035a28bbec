"""Finding the columns that a saved model needs among those of new data."""

from typing import Any

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.joining import values_of
from torchreduce.io.parts import numbered
from torchreduce.io.table import Table


def text_columns(model: Any) -> list[str]:
    """Those that were text in the fit, and so are now, whatever the new cells look like."""
    columns = getattr(model, "coding_", {}).get("columns", ())
    named = zip(model.column_names_ or (), columns, strict=False)
    return [name for name, column in named if any(isinstance(level, str) for level in column["levels"])]


def match_columns(table: Table, wanted: list[str] | None, fill: float | None) -> list[str]:
    """By name, where both the model and the data have names. Gives the columns that were absent."""
    if wanted is None or table.features is None or table.features == wanted:
        return []
    places = numbered(table.features).get_indexer(numbered(wanted))
    absent = list(np.array(wanted, object)[places < 0])
    if absent and (fill is None or len(absent) == len(wanted)):
        advice = " data.absent_features=zero or missing would fill them." * (len(absent) < len(wanted))
        raise ValueError(f"The data lacks columns that the model needs: {listing(absent)}.{advice}")
    # Columns of one name are told apart by their order, so that must be the fit's.
    given = pd.Series(table.features).value_counts()
    known = pd.Series(wanted).value_counts()
    given = given.reindex(known.index, fill_value=0)
    if len(
        unclear := known.index[(given > known) | ((given > 1) & (np.diff(places[places >= 0]) < 0).any())]
    ):
        raise ValueError(
            f"The data has several columns called {listing(unclear)}, and they are not as they were in the "
            "fit. Put the columns in the fit's order, or give them different names in both."
        )
    table.values = values_of(table, wanted, fill or 0)
    table.features = wanted
    return absent
