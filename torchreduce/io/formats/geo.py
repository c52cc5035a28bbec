"""The series matrices of the Gene Expression Omnibus."""

import collections
import re
from typing import NamedTuple

from torchreduce.io.options import Reading
from torchreduce.io.parts import distinct_names
from torchreduce.io.sheets.delimited import read_tabbed, split_lines
from torchreduce.io.sheets.sheet import Sheet

SIGNATURE = rb"\s*!S(eries|ample)_"


class _Field(NamedTuple):
    name: str
    channel: str  # of a characteristic, such as "ch2"; empty for any other line
    repeat: int  # how often the sample has had this field before


def read_series_matrix(reading: Reading) -> Sheet:
    head, _, rest = reading.text.partition(b"!series_matrix_table_begin")
    table, is_whole, _ = rest.partition(b"!series_matrix_table_end")
    if not is_whole or table.strip().count(b"\n") == 0:
        raise ValueError(
            "This series matrix holds no whole table. For sequencing, GEO keeps it in a supplementary file."
        )
    sheet = read_tabbed(table, reading.notes)
    samples = sheet.names[1:]
    fields = _fields(head.decode(), len(samples))
    in_first_channel = {field.name for field in fields if field.channel == "ch1"}
    names = [
        f"{field.name}_{field.channel}"
        if field.channel not in ("", "ch1") and field.name in in_first_channel
        else field.name
        for field in fields
    ]
    if any(field.channel == "ch2" for field in fields):
        reading.notes.append(
            "The samples have two channels. Where both have a trait, the second's ends in _ch2."
        )
    annotations = (
        Sheet.of_text([samples, *fields.values()], ["", *distinct_names(names, [])]) if samples else None
    )
    return sheet.with_roles(ids=sheet.names[:1], samples_in_columns=True, sample_annotations=annotations)


def _fields(head: str, count: int) -> dict[_Field, list[str]]:
    """A characteristic names itself, and need not stand on the same line for every sample."""
    fields: dict[_Field, list[str]] = collections.defaultdict(lambda: [""] * count)
    met: collections.Counter[tuple[int, str, str]] = collections.Counter()
    for _, (line, *cells) in split_lines(re.findall(r"(?m)^!Sample_.*", head), "\t"):
        for sample, cell in enumerate(cells[:count]):
            name = line.removeprefix("!Sample_")
            channel = ""
            value = cell
            if name.startswith("characteristics"):
                if not cell:
                    continue
                if trait := re.fullmatch(r"(.+?):(?: (.*))?", cell):
                    channel = name.rpartition("_")[2]
                    name = trait[1]
                    value = trait[2] or ""
            fields[_Field(name, channel, met[sample, name, channel])][sample] = value
            met[sample, name, channel] += 1
    return fields
