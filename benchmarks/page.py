"""The manual's page of benchmarks, and its chart, from the record of one run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from benchmarks.catalogue import CASES, HEADLINES, SECTIONS
from benchmarks.comparison import fastest_peer
from benchmarks.rows import Row, table_lines

GOAL = 2
AHEAD, CLOSE, BEHIND = "#0072b2", "#999999", "#d55e00"


def write_page(docs: Path, setting: dict[str, Any], results: dict[str, list[Row]]) -> None:
    peers = {name: peer for name in CASES if (peer := fastest_peer(results[name]))}
    (docs / "images").mkdir(parents=True, exist_ok=True)
    _chart(peers).savefig(docs / "images" / "benchmarks.png", dpi=100)
    sections = {heading: _rows_of(section, results) for heading, section in SECTIONS.items()}
    text = _template("page").render(
        results, **setting, sections=sections, peers=peers.values(), goal=GOAL, table=_table
    )
    (docs / "benchmarks.md").write_text(text, encoding="utf-8")


def write_headlines(docs: Path, setting: dict[str, Any], results: dict[str, list[Row]]) -> None:
    text = _template("headlines").render(results, **setting, rows=_rows_of(HEADLINES, results), table=_table)
    (docs / "headlines.md").write_text(text, encoding="utf-8")


def _rows_of(names: Iterable[str], results: dict[str, list[Row]]) -> list[Row]:
    return [
        {"job": None if place else f"{CASES[name][0]} (`{name}`)"} | row
        for name in names
        for place, row in enumerate(results[name])
    ]


def _template(name: str) -> jinja2.Template:
    text = Path(__file__).with_name(f"{name}.md.jinja").read_text(encoding="utf-8")
    return jinja2.Template(
        text, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )


def _table(rows: list[Row], *left_out: str) -> str:
    return "\n".join(table_lines({name: row[name] for name in row if name not in left_out} for row in rows))


def _chart(peers: dict[str, Row]) -> Figure:
    names = sorted(peers, key=lambda name: peers[name]["× ours"])
    gains = [peers[name]["× ours"] for name in names]
    figure = Figure((9, 1 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = [AHEAD if gain >= GOAL else CLOSE if gain >= 1 else BEHIND for gain in gains]
    axes.barh([CASES[name][0] for name in names], [gain - 1 for gain in gains], left=1, color=colours)
    for place, (name, gain) in enumerate(zip(names, gains, strict=True)):
        words = f" {float(f'{gain:.2g}'):g}× {peers[name]['contender']}"
        axes.text(max(gain, 1), place, words, va="center", size=8)
    axes.set(xscale="log", xlim=(min(1, *gains) / 1.5, max(gains) * 5), ylim=(-1, len(names)))
    axes.set_xlabel("The fastest peer's time over ours")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
