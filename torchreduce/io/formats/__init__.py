"""One small reader for each format. A file's suffix or its first lines say which is its own."""

import re
from collections.abc import Callable

from torchreduce.io.formats import (
    arrays,
    arrow,
    counters,
    gct,
    geo,
    h5ad,
    mothur,
    phylip,
    plink,
    qualtrics,
    spss_stata,
    tenx,
    word_vectors,
    workbooks,
)
from torchreduce.io.options import DELIMITERS, Reading
from torchreduce.io.sheets.delimited import read_delimited
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.io.table import Table

HEAD_BYTES = 100_000

_ARRAYS: dict[str, Callable[[Reading], Table]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".pt": arrays.read_pt,
    ".safetensors": arrays.read_safetensors,
    ".mtx": arrays.read_matrix_market,
    ".h5ad": h5ad.read_h5ad,
    ".h5": tenx.read_tenx_h5,
}
_SHEETS: dict[str, Callable[[Reading], Sheet]] = {
    ".parquet": arrow.read_parquet,
    **dict.fromkeys((".arrow", ".feather", ".ipc"), arrow.read_arrow),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), arrow.read_json),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), workbooks.read_workbook),
    **dict.fromkeys(spss_stata.READERS, spss_stata.read_labelled),
}
# A reader gives None if the file turns out not to be of its format.
_TEXTS: list[tuple[str, bytes, Callable[[Reading], Sheet | Table | None]]] = [
    ("a table of featureCounts", counters.FEATURE_COUNTS, counters.read_feature_counts),
    ("a GCT file", gct.SIGNATURE, gct.read_gct),
    ("a series matrix of GEO", geo.SIGNATURE, geo.read_series_matrix),
    ("a shared file of mothur", mothur.SIGNATURE, mothur.read_shared),
    ("a raw file of PLINK", plink.SIGNATURE, plink.read_raw),
    ("a matrix of distances in PHYLIP's format", phylip.SIGNATURE, phylip.read_phylip),
    ("a file of word vectors in word2vec's format", word_vectors.WORD2VEC, word_vectors.read_word2vec),
    ("a file of word vectors in GloVe's format", word_vectors.GLOVE, word_vectors.read_glove),
]


def open_file(reading: Reading) -> Sheet | Table:
    if reading.path.is_dir():
        return tenx.read_tenx_folder(reading.path)
    if reading.suffix in _ARRAYS:
        return _ARRAYS[reading.suffix](reading)
    for name, signature, read in () if reading.suffix in _SHEETS else _TEXTS:
        if re.match(signature, reading.text[:HEAD_BYTES]) and (found := read(reading)) is not None:
            reading.notes.insert(0, f"This is {name}.")
            return found
    # These programs' tables are also met as workbooks, and with any delimiter.
    sheet = open_sheet(reading)
    return counters.as_table_of_features(sheet, reading) or qualtrics.as_survey(sheet, reading) or sheet


def open_sheet(reading: Reading) -> Sheet:
    if reading.suffix in _SHEETS:
        return _SHEETS[reading.suffix](reading)
    options = reading.options
    delimiter = DELIMITERS.get(options.delimiter)
    return read_delimited(reading.text, delimiter, options.header, options.transpose, reading.notes)


def is_text(reading: Reading) -> bool:
    return reading.suffix not in _SHEETS
