"""What can be trusted in a map and what cannot, in plain words, from its scores."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import scipy.stats

from torchreduce.inputs.tables import listing

# The least score of each kind that earns trust, and the least that earns some.
NEIGHBORS, ISLANDS = (0.95, 0.85), (0.85, 0.6)
ERRORS_SAVED = (0.85, 0.6)  # the share of the commonest label's errors that the neighbours' vote avoids
PROPORTIONS = (1 / 1.35, 1 / 2)  # the reciprocal of a distortion
LUCK = 0.001  # the greatest chance that guessing does as well as a trusted vote
GLOBAL_WEIGHT = "With global_weight=1 they would follow the data more closely, at little cost in neighbours."
TRUSTED, IN_PART, NOT = GRADES = "Trust", "Trust in part", "Do not trust"


class Finding(NamedTuple):
    trust: str
    words: str


def verdict(
    scores: Mapping[str, Any], dominant_columns: Sequence[str] = (), remedy: str = ""
) -> list[Finding]:
    """`remedy` is a sentence on how the method could keep the gaps better."""
    known = {
        name: value
        for name, value in scores.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    claims: dict[str, Callable[[Mapping[str, Any]], Finding]] = {
        "trustworthiness": _neighbors,
        "islands_apart": _islands,
        "gap_distortion": functools.partial(_gaps, remedy=remedy),
        "size_distortion": _sizes,
    }
    findings = [claim(known) for score, claim in claims.items() if score in known]
    if dominant_columns:
        findings = [
            Finding(NOT, dominance_words(dominant_columns)),
            # These claims hold of the data's distances, which are those of the wide columns alone.
            *(Finding(_worst(trust, IN_PART), words) for trust, words in findings),
        ]
    if "knn_chance" in known:
        findings.append(_labels(known))
    if findings and (count := known.get("components", 2)) > 2:
        words = f"any one picture. It shows two of the {count} axes, and the distances were judged on all."
        findings.append(Finding(IN_PART, words))
    return findings


def remedy_for_gaps(method: Any) -> str:
    return GLOBAL_WEIGHT if getattr(method, "global_weight", 1) < 1 else ""


def dominance_words(columns: Sequence[str]) -> str:
    subject = "That column varies" if len(columns) == 1 else "Those columns vary"
    return (
        f"the map to show anything but {listing(columns)}. {subject} far more than any other. If the units "
        "are the cause, standardise (preprocess.standardize=true, or tr.Preprocess). To leave a column out "
        "of the fit, name it in data.metadata or data.drop."
    )


def _neighbors(scores: Mapping[str, Any]) -> Finding:
    trust = _grade(scores["trustworthiness"], NEIGHBORS)
    how = {TRUSTED: "Nearly all are", IN_PART: "Most are", NOT: "Many are not"}[trust]
    kept = f"{scores['neighbour_recall']:.0%} of each row's {scores['neighbours']} nearest stay its nearest"
    return Finding(trust, f"that points which are close on the map are alike. {how}, and {kept}.")


def _islands(scores: Mapping[str, Any]) -> Finding:
    islands, groups = scores["islands"], scores["separate_groups"]
    if groups == 1:
        trust = NOT
        how = f"The {islands} islands all touch there, so the breaks between them are the method's"
    elif groups == islands:
        trust = TRUSTED
        how = f"All {islands} are" if islands > 2 else "Both are"
    else:
        trust = _grade(scores["islands_apart"], ISLANDS)
        how = (
            f"The {islands} islands are {groups} groups there, and {1 - scores['islands_apart']:.0%} of the "
            "rows are on islands that belong to a larger one"
        )
    return Finding(trust, f"that the islands on the map are apart in the data. {how}.")


def _gaps(scores: Mapping[str, Any], remedy: str) -> Finding:
    which = "The gaps between the islands" if scores.get("islands", 0) > 2 else "The long distances"
    finding = _proportion("the lengths of the gaps", which, scores["gap_distortion"])
    if remedy and finding.trust != TRUSTED:
        finding = finding._replace(words=f"{finding.words} {remedy}")
    return _if_islands_are_real(finding, scores) if scores.get("islands", 0) > 2 else finding


def _sizes(scores: Mapping[str, Any]) -> Finding:
    return _if_islands_are_real(
        _proportion("the sizes of the islands", "They", scores["size_distortion"]), scores
    )


def _if_islands_are_real(finding: Finding, scores: Mapping[str, Any]) -> Finding:
    trust = _worst(finding.trust, _islands(scores).trust)
    return Finding(trust, finding.words + " But some of the islands are false." * (trust != finding.trust))


def _proportion(claim: str, subject: str, distortion: float) -> Finding:
    trust = _grade(1 / distortion, PROPORTIONS)
    how = {TRUSTED: "in", IN_PART: "only roughly in", NOT: "out of"}[trust]
    factor = f"{distortion:.2f}" if distortion < 10 else "over 10"
    return Finding(
        trust,
        f"{claim}. {subject} are {how} proportion to the data's: their scales differ by a factor "
        f"of {factor}.",
    )


def _labels(scores: Mapping[str, Any]) -> Finding:
    accuracy, chance = scores["knn_accuracy"], scores["knn_chance"]
    count = scores.get("rows_held_out") or scores["rows_voted_on"]
    is_luck = scipy.stats.binom.sf(round(accuracy * count) - 1, count, chance) > LUCK
    saved = 0 if is_luck else (accuracy - chance) / (1 - chance)
    rows = "rows that were held out of a new fit" if "rows_held_out" in scores else "the rows"
    words = (
        f"a point's neighbours to tell its label. Their vote is right for {accuracy:.0%} of {rows}, and "
        f"the commonest label alone would be right for {chance:.0%}."
    )
    if "rows_held_out" in scores:
        words += " The map itself was told the labels, so it parts them whatever the data says."
    return Finding(_grade(saved, ERRORS_SAVED), words)


def best_maps(results: pd.DataFrame) -> list[str]:
    """For a comparison: which method to use for what."""
    table = results.set_index("method")
    advice = []
    if "neighbour_recall" in table and len(recall := table.neighbour_recall.dropna()):
        advice.append(
            f"To see which rows are alike, use {recall.idxmax()}, which keeps {recall.max():.0%} of the "
            "neighbours."
        )
    if "gap_distortion" in table and len(distortion := table.gap_distortion.dropna()):
        least = distortion.min()
        advice.append(
            "No map keeps the gaps in proportion."
            if _grade(1 / least, PROPORTIONS) == NOT
            else f"To read gaps, use {distortion.idxmin()}, whose scales differ by a factor of {least:.2f}."
        )
    return advice


def _grade(score: float, limits: tuple[float, float]) -> str:
    return TRUSTED if score >= limits[0] else IN_PART if score >= limits[1] else NOT


def _worst(*grades: str) -> str:
    return max(grades, key=GRADES.index)
