"""The metadata of TensorBoard's Embedding Projector. Its vectors are an ordinary table with no header."""

from torchreduce.io.formats import is_text
from torchreduce.io.options import Reading
from torchreduce.io.sheets.sheet import Sheet


def read_projector_metadata(reading: Reading, n: int) -> Sheet | None:
    """None unless the file has a line for each of `n` rows, with tabs between its cells and nothing quoted.

    Several columns have a header, and a single one need not.
    """
    if not is_text(reading) or reading.suffix == ".csv":
        return None
    rows = [line.decode().split("\t") for line in reading.text.splitlines() if line.strip(b"\t")]
    if len(rows) > n + 1:
        rows = [row for row in rows if "".join(row).strip()]
    if len({len(row) for row in rows}) != 1:
        return None
    if len(rows) == n and len(rows[0]) == 1:
        rows.insert(0, ["V1"])
    columns = [list(cells) for cells in zip(*rows[1:], strict=True)]
    if len(rows) != n + 1 or any(map(_is_quoted, columns)):
        return None
    return Sheet.of_text(columns, [name.strip() for name in rows[0]])


def _is_quoted(cells: list[str]) -> bool:
    return sum(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells) > len(cells) / 2
