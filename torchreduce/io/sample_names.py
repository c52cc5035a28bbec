"""What each of a study's files is called as a batch."""

import re
from collections.abc import Sequence
from pathlib import Path

# What Cell Ranger calls the files and folders of every sample, and the endings of other files.
_COMMON = re.compile(
    r"^(outs|count|per_sample_outs|GRCh38|hg19|mm10)$"
    r"|[_.-]?((sample_)?(filtered|raw)_(feature|gene)_bc_matri\w+(\.h5)?|matrix\.mtx(\.gz)?)$"
)


def sample_names(paths: Sequence[Path]) -> list[str]:
    """The files' own names, with as many of their folders' as it takes to tell them apart."""
    parts = [_telling_parts(path) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-depth:]) for own in parts])) == len(paths):
            return names
    return list(map(str, paths))


def _telling_parts(path: Path) -> list[str]:
    *folders, last = (_COMMON.sub("", part) for part in path.absolute().parts[1:])
    if last == path.absolute().name and (path.is_file() or path.suffix == ".zarr"):
        last = Path(last.removesuffix(".gz")).stem
    return [part for part in (*folders, last) if part]
