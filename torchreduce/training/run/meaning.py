"""What a run's metadata says about its map: fitted variables, tests of groups, and the features' places."""

import numpy as np
import pandas as pd

from torchreduce import analysis, plot
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.report.report import Report
from torchreduce.training.run.findings import Findings

TESTED_ROWS, MOST_VARIABLES, MOST_FACTORS, MOST_GROUPS, MOST_FEATURES = 1000, 30, 6, 50, 100
VARIABLES_CAPTION = (
    "For a number, r2 is the share of its variance that the first two axes explain, and z1 and z2 are the "
    "direction in which it grows. For classes, r2 is the share of the map's variance that lies between them. "
    "p is from 999 permutations."
)
GROUPS_CAPTION = (
    "PERMANOVA, on the data's own dissimilarities and not the map's. Groups that differ only in spread can "
    "also give a small p."
)


def explain_map(findings: Findings, report: Report) -> None:
    table, run = findings.run.table, findings.run
    if not len(table.extras.columns) or len(table) < 4:
        return
    rows, seed = findings.sample(TESTED_ROWS), run.config["seed"]
    known = {} if table.labels is None else {table.label_name: table.labels}
    frame = pd.DataFrame(known | {name: column.array for name, column in table.metadata.items()})
    frame = frame.iloc[rows, :MOST_VARIABLES].reset_index(drop=True).replace([np.inf, -np.inf], np.nan)
    z, of = findings.z[rows, :2], "" if len(rows) == len(table) else f" Of {len(rows):,} random rows."
    variables = analysis.fit_variables(z, frame, random_state=seed, device=run.wanted_device).dropna(
        subset="r2"
    )
    if variables.empty:
        return
    report.tables["Variables on the map"] = (
        variables.sort_values("r2", ascending=False).reset_index(),
        VARIABLES_CAPTION + of,
    )
    factors = variables[variables.z1.isna()].sort_values("r2", ascending=False).index
    analysed, tests = findings.analyser(rows), []
    for name in [name for name in factors if frame[name].nunique() <= MOST_GROUPS][:MOST_FACTORS]:
        try:
            test = analysed(analysis.permanova, frame[name], random_state=seed)
            tests.append({"variable": name} | vars(test))
        except ValueError as error:  # as where some pair has no dissimilarity
            report.notes.append(f"{name} has no PERMANOVA. {error}")
    if tests:
        report.tables["Differences between groups"] = pd.DataFrame(tests), GROUPS_CAPTION + of
    places = _feature_places(findings)
    if places is not None:
        caption = "Each feature's place is the mean of the rows' places, weighted by its values."
        caption += f" These {MOST_FEATURES} lie farthest out." * (len(findings.features) > MOST_FEATURES)
        report.tables["Features on the map"] = places.reset_index(), caption
    if places is not None or variables.z1.notna().any():
        figure = plot.embedding(
            findings.z,
            table.labels,
            model=findings.method,
            features=places,
            variables=variables,
            title=report.title,
        )
        report.figures["variables"] = (
            figure,
            "Arrows point where each variable grows, and crosses mark the features.",
        )


def _feature_places(findings: Findings) -> pd.DataFrame | None:
    """None unless the values can be weights."""
    table = findings.run.table
    if table.features is None or table.is_pair_matrix or takes_pair_matrix(findings.method):
        return None
    try:
        places = analysis.feature_scores(table.named(), findings.z[:, :2]).iloc[findings.features].dropna()
    except ValueError:
        return None
    far = np.linalg.norm(places - findings.z[:, :2].mean(0), axis=1)
    return places.iloc[np.argsort(-far, kind="stable")[:MOST_FEATURES]]
