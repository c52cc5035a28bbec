"""Maps of data whose truth is known, by each neighbour method and by its peer. Nothing here is timed."""

import argparse
import importlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks import contenders as who
from benchmarks import measures
from benchmarks.data import SENTENCES, Data
from benchmarks.known_shapes import MAMMOTH, SHAPES
from benchmarks.rows import Row, table_lines

DOCS = Path(__file__).parents[1] / "docs"
SMALL, LARGE, SEEDS = 3000, 30_000, 5


def _seeded(path: str, x: np.ndarray, seed: int, **params: Any) -> np.ndarray:
    module, _, name = path.rpartition(".")
    model = getattr(importlib.import_module(module), name)(random_state=seed, **params)
    return np.asarray(model.fit_transform(x) if hasattr(model, "fit_transform") else model.fit(x))


# Each method's peer, by its name on PyPI. They have their defaults, but our number of neighbours.
PEERS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "UMAP": ("umap-learn", partial(_seeded, "umap.UMAP")),
    "TSNE": ("openTSNE", partial(_seeded, "openTSNE.TSNE")),
    "PaCMAP": ("pacmap", partial(_seeded, "pacmap.PaCMAP")),
    "SpectralEmbedding": (
        "scikit-learn",
        partial(_seeded, "sklearn.manifold.SpectralEmbedding", n_neighbors=15),
    ),
    "DiffusionMap": ("scanpy", lambda x, seed: who.scanpy_diffusion(x, "cpu")),
    "Isomap": ("scikit-learn", lambda x, seed: who.their_isomap(x, "cpu")),
    "PHATE": ("phate", partial(_seeded, "phate.PHATE", verbose=0)),
}


def shapes(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """A whole run also writes the manual's page, with a gallery for each method."""
    names = [name for name in SHAPES if name != "mammoth" or MAMMOTH.exists()]
    rows, galleries = [], dict[str, dict[str, Any]]()
    for method, size in (("UMAP", LARGE), *((method, SMALL) for method in PEERS)):
        for name in names:
            scores = []
            for seed in range(SEEDS if method == "UMAP" else 1):
                x, colours = SHAPES[name](n := data.size(size), seed)
                maps = _maps(method, x := x.astype(np.float32), f"{name}_{n}", seed, data, options)
                scores.append(_scores(x, maps))
                if size == SMALL and seed == 0:
                    galleries.setdefault(method, {})[name] = maps, colours
            rows.append(_row(method, name, n, np.median(scores, axis=0)))
            yield rows[-1]
    for name, x, metric in _real_tables(data):
        maps = _maps("UMAP", x, f"{name}_{len(x)}", 0, data, options, metric=metric)
        x = x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x
        rows.append(_row("UMAP", name, len(x), _scores(x, maps)))
        yield rows[-1]
    if data.shrink == 1 and not options.alone:
        _write_page(rows, galleries)


def _real_tables(data: Data) -> Iterator[tuple[str, np.ndarray, str]]:
    yield "digits", data.reduced, "euclidean"
    yield "clothes", data.fashion(), "euclidean"
    if SENTENCES.exists():
        yield "sentences", data.sentences(), "cosine"


def _maps(
    method: str, x: np.ndarray, table: str, seed: int, data: Data, options: argparse.Namespace, **params: Any
) -> list[np.ndarray]:
    """Ours and the peer's. The peer's is kept on disk, so that a change of ours is quick to check."""
    peer, fit = PEERS[method]
    with warnings.catch_warnings(action="ignore"):
        ours = who.ours(method, x, options.device, random_state=seed, **params)
        if options.alone:
            return [ours]
        path = data.root / "shapes" / f"{peer}_{metadata.version(peer)}_{method}_{table}_{seed}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, fit(x, seed, **params))
    return [ours, np.load(path)]


def _scores(x: np.ndarray, maps: list[np.ndarray]) -> np.ndarray:
    return np.array(
        [(measures.islands(z), 100 * measures.torn_edges(x, z), measures.recall(x, z)) for z in maps]
    )


def _row(method: str, shape: str, n: int, scores: np.ndarray) -> Row:
    row: Row = {"method": method, "shape": shape, "rows": f"{n:,}"}
    for measure, digits, values in zip(("islands", "% torn", "recall"), (0, 2, 3), scores.T, strict=True):
        row |= {
            f"{whose}{measure}": f"{v:.{digits}f}" for whose, v in zip(("", "peer's "), values, strict=False)
        }
    return row


def _write_page(rows: list[Row], galleries: dict[str, dict[str, Any]]) -> None:
    sections = []
    for method, gallery in galleries.items():
        peer, picture = PEERS[method][0], Path("images", "shapes", f"{method.lower()}.png")
        _draw(gallery, peer, DOCS / picture)
        table = table_lines(
            {k: v for k, v in row.items() if k != "method"} for row in rows if row["method"] == method
        )
        heading = f"## {method}, beside {peer} {metadata.version(peer)}"
        sections.append(
            "\n\n".join([heading, f"![The shapes, mapped by each]({picture.as_posix()})", "\n".join(table)])
        )
    opening = Path(__file__).with_suffix(".md").read_text(encoding="utf-8")
    (DOCS / "shapes.md").write_text(opening + "\n" + "\n\n".join(sections) + "\n", encoding="utf-8")


def _draw(gallery: dict[str, Any], peer: str, path: Path) -> None:
    figure = Figure((1.7 * len(gallery), 3.7), layout="constrained")
    panels = figure.subplots(2, len(gallery), subplot_kw={"xticks": [], "yticks": []})
    for column, (name, (maps, colours)) in zip(panels.T, gallery.items(), strict=True):
        column[0].set_title(name)
        for axes, z in zip(column, maps, strict=True):
            axes.scatter(*z.T, c=colours, s=2, cmap="turbo", linewidths=0)
            axes.set_aspect("equal", "datalim")
    for axes, contender in zip(panels[:, 0], ("torchreduce", peer), strict=True):
        axes.set_ylabel(contender)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(path, optimize=True)
