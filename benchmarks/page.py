"""The manual's page of benchmarks, and its chart, from the record of one run."""

from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from benchmarks.catalogue import CASES, SECTIONS
from benchmarks.comparison import fastest_peer
from benchmarks.rows import Row, table_lines

GOAL = 2
AHEAD, CLOSE, BEHIND = "#0072b2", "#999999", "#d55e00"


def write_page(docs: Path, setting: dict[str, Any], results: dict[str, list[Row]]) -> None:
    peers = {name: peer for name in CASES if (peer := fastest_peer(results[name]))}
    (docs / "images").mkdir(parents=True, exist_ok=True)
    _chart(peers).savefig(docs / "images" / "benchmarks.png", dpi=100)
    sections = {
        heading: [
            {"job": None if place else f"{job} (`{name}`)"} | row
            for name, (job, _) in section.items()
            for place, row in enumerate(results[name])
        ]
        for heading, section in SECTIONS.items()
    }
    template = jinja2.Template(
        Path(__file__).with_suffix(".md.jinja").read_text(encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    text = template.render(
        results, **setting, sections=sections, peers=peers.values(), goal=GOAL, table=_table
    )
    (docs / "benchmarks.md").write_text(text, encoding="utf-8")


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
