"""The files of SPSS and Stata, through pyreadstat. Their numbers may be codes that have labels."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchreduce.inputs.ids import as_text
from torchreduce.inputs.tables import listing
from torchreduce.io.formats.arrow import sheet_of_table
from torchreduce.io.limits import MEMORY_PER_CELL, require_room
from torchreduce.io.options import Reading
from torchreduce.io.parts import optional
from torchreduce.io.sheets.sheet import Sheet

READERS = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta"}


def read_labelled(reading: Reading) -> Sheet:
    frame, about = _read(reading)
    options = reading.options
    categories = []
    emptied = []
    for name, labels in about.variable_value_labels.items() if options.value_labels else ():
        codes = frame[name]
        if name in options.drop or codes.dtype.kind == "M":
            continue
        is_coded = codes.dtype.kind == "O" or codes.dropna().isin(list(labels)).all()
        if not is_coded and len(missing := _codes_for_no_answer(codes, labels)):
            frame[name] = codes = codes.mask(codes.isin(missing))
            emptied.append(name)
        is_annotation = reading.is_side_file or options.are_annotations([name])[0]
        is_scale = about.variable_measure.get(name) in ("ordinal", "scale")
        if name in (options.labels, *options.categorical) or (is_coded and (is_annotation or not is_scale)):
            frame[name] = _labelled(codes, labels)
            categories += [] if is_annotation else [name]
    if categories:
        reading.notes.append(
            f"Read {listing(categories)} as categories, by their value labels. data.value_labels=false "
            "reads the numbers."
        )
    if emptied:
        reading.notes.append(
            f"In {listing(emptied)}, labelled codes far from the other values are missing cells."
        )
    return sheet_of_table(pa.Table.from_pandas(frame, preserve_index=False), len(frame), reading)


def _read(reading: Reading) -> tuple[pd.DataFrame, Any]:
    """Values that the file declares as missing become NaN."""
    library = optional("pyreadstat", "spss")
    read = getattr(library, READERS[reading.suffix])
    path = reading.path
    encoding = None if reading.options.encoding == "utf-8-sig" else reading.options.encoding
    try:
        about = read(path, metadataonly=True, encoding=encoding)[1]
        require_room(path, MEMORY_PER_CELL * (about.number_rows or 0) * about.number_columns)
        return read(path, dates_as_pandas_datetime=True, encoding=encoding)
    except (library.ReadstatError, library.PyreadstatError, UnicodeError) as error:
        raise ValueError(f"{path} is damaged, or is not a file of SPSS or Stata: {error}.") from error


def _labelled(codes: pd.Series, labels: dict[Any, str]) -> pd.Categorical:
    """In the order of the codes. One without a label stays as it is."""
    found = codes.dropna().drop_duplicates().sort_values()
    names = {code: labels.get(code, as_text(code)) for code in found if code != ""}
    return pd.Categorical(codes.map(names), list(dict.fromkeys(names.values())))


def _codes_for_no_answer(values: pd.Series, labels: dict[Any, str]) -> np.ndarray:
    """Labelled values that lie off the scale of the others, as 999 for "refused" does among ages."""
    plain = values[~values.isin(list(labels))]
    codes = np.array([code for code in labels if not isinstance(code, str)], float)
    low, high = plain.min(), plain.max()
    gaps = np.maximum(low - codes, codes - high)
    is_off_scale = (gaps > 2 * max(high - low, 2)) | ((codes < 0) & (low >= 0) & (gaps > 1))
    return codes[is_off_scale & np.isin(codes, values)]
