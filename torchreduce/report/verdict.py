"""What can be trusted in a map and what cannot, in plain words, from its scores."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

# The least score of each kind that earns trust, and the least that earns some.
NEIGHBOURS, DISTANCES, LABELS = (0.95, 0.85), (0.9, 0.7), (0.9, 0.7)
TRUSTED, IN_PART, NOT = "Trust", "Trust in part", "Do not trust"


class Finding(NamedTuple):
    trust: str
    words: str


def verdict(scores: Mapping[str, Any]) -> list[Finding]:
    known = {
        name: value
        for name, value in scores.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    findings = []
    if "trustworthiness" in known:
        trust = _grade(known["trustworthiness"], NEIGHBOURS)
        how = {TRUSTED: "Nearly all are", IN_PART: "Most are", NOT: "Many are not"}[trust]
        kept = f"{known['neighbour_recall']:.0%} of each row's {known['neighbours']} nearest stay its nearest"
        findings.append(
            Finding(trust, f"that points which are close on the map are alike. {how}, and {kept}.")
        )
    if "distance_correlation" in known:
        trust = _grade(correlation := known["distance_correlation"], DISTANCES)
        how = {
            TRUSTED: "follow the data's",
            IN_PART: "follow the data's only roughly",
            NOT: "say little of the data's",
        }[trust]
        findings.append(
            Finding(
                trust,
                f"the gaps between groups, and their sizes. Distances {how} "
                f"(rank correlation {correlation:.2f}).",
            )
        )
    if "knn_accuracy" in known:
        accuracy = known["knn_accuracy"]
        words = f"a point's neighbours to tell its label. Their vote is right for {accuracy:.0%} of the rows."
        findings.append(Finding(_grade(accuracy, LABELS), words))
    if findings and known.get("components", 2) > 2:
        count = known["components"]
        findings.append(
            Finding(
                IN_PART, f"any one picture. It shows two of the {count} axes, and all of them were judged."
            )
        )
    return findings


def best_maps(results: pd.DataFrame) -> list[str]:
    """For a comparison: which method to use for what."""
    purposes = {
        "neighbour_recall": "To see which rows are alike, use {}, which keeps {:.0%} of the neighbours.",
        "distance_correlation": "To read gaps and sizes, use {}, whose distances correlate {:.2f}.",
    }
    scored = {name: results.set_index("method")[name].dropna() for name in purposes if name in results}
    return [
        purposes[name].format(values.idxmax(), values.max()) for name, values in scored.items() if len(values)
    ]


def _grade(score: float, limits: tuple[float, float]) -> str:
    return TRUSTED if score >= limits[0] else IN_PART if score >= limits[1] else NOT
