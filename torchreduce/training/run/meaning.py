"""What a run's metadata says about its map: fitted variables, tests of groups, and the features' places."""

import numpy as np
import pandas as pd

from torchreduce import analysis, plot
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.report.report import Report
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.run import Run

TESTED_ROWS = 1000
MOST_VARIABLES = 30
MOST_FACTORS = 6
MOST_GROUPS = 50
MOST_FEATURES = 100
VARIABLES_CAPTION = (
    "r2 is how much of each variable the first two axes explain, in the pattern that suits it best. A trend "
    "runs across the map, in the direction z1, z2. Classes may differ in their centres. In patches, each row "
    "is like its neighbours. p allows for trying two patterns, and is from 999 permutations."
)
SUBJECTS_CAPTION = " Where the column subjects names a variable, its classes were permuted whole."
GROUPS_CAPTION = (
    "PERMANOVA, on the data's own dissimilarities and not the map's. Groups that differ only in spread can "
    "also give a small p."
)


def explain_map(findings: Findings, report: Report) -> None:
    table, run = findings.run.table, findings.run
    if not len(table.extras.columns) or len(table) < 4:
        return
    known = {} if table.labels is None else {table.label_name: table.labels}
    frame = pd.DataFrame(known | {name: column.array for name, column in table.metadata.items()})
    frame = frame.replace([np.inf, -np.inf], np.nan)
    subjects = {name: _subjects_of(name, frame) for name in frame.columns[:MOST_VARIABLES]}
    rows = findings.sample(TESTED_ROWS)
    z = findings.z[rows]
    of = "" if len(rows) == len(table) else f" Of {len(rows):,} random rows."
    placed, of_placed = rows, of
    if fold := findings.held_out:
        placed, z = (part[fold.is_held_out][:TESTED_ROWS] for part in (fold.rows, fold.z))
        of_placed = f" The map saw the labels, so this is of {len(z):,} rows that were held out of a new fit."
    variables = _fit_variables(run, z[:, :2], frame.iloc[placed], subjects)
    if variables.empty:
        return
    nested = SUBJECTS_CAPTION * any(subjects[name] is not None for name in variables.index)
    shown = _by_best_pattern(variables)
    report.tables["Variables on the map"] = (
        _with_subjects(shown, subjects),
        VARIABLES_CAPTION + nested + of_placed,
    )
    factors = [
        name for name in shown.index if np.isnan(variables.z1[name]) and frame[name].nunique() <= MOST_GROUPS
    ]
    analysed = findings.analyser(rows)
    tests = {}
    for name in factors[:MOST_FACTORS]:
        groups, units = _tested(frame.iloc[rows], name, subjects[name])
        try:
            tests[name] = vars(
                analysed(
                    analysis.permanova,
                    groups,
                    subjects=units,
                    categorical=True,
                    random_state=run.config["seed"],
                )
            )
        except ValueError as error:  # as where some pair has no dissimilarity
            report.notes.append(f"{name} has no PERMANOVA. {error}")
    if tests:
        results = pd.DataFrame.from_dict(tests, orient="index")
        report.tables["Differences between groups"] = (
            _with_subjects(results, subjects),
            GROUPS_CAPTION + nested + of,
        )
    if fold:  # the directions are those of the other map
        variables = variables[:0]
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


def _subjects_of(name: str, frame: pd.DataFrame) -> str | None:
    """The column whose classes each lie within one value of this one, as ditches lie within a treatment.

    Rows of such a class are not independent evidence. Of several columns, the coarsest is the safest.
    """
    frame = frame[frame[name].notna()]
    counts = {}
    values = pd.factorize(frame[name])[0]
    for other in frame.columns.drop(name):
        codes = pd.factorize(frame[other])[0]
        known = codes >= 0
        count = codes.max(initial=-1) + 1
        firsts = values[known][np.unique(codes[known], return_index=True)[1]]
        # Other names for the same classes say nothing new, but subjects that each have their own number do.
        is_finer = count > values.max(initial=-1) + (frame[name].dtype.kind not in "iuf")
        if is_finer and count < known.sum() and (firsts[codes[known]] == values[known]).all():
            counts[other] = count + (~known).sum()
    return min(counts, key=counts.__getitem__, default=None)


def _tested(frame: pd.DataFrame, name: str, subjects: str | None) -> tuple[pd.Series, pd.Series | None]:
    frame = frame.reset_index(drop=True)
    return frame[name], None if subjects is None else frame[subjects]


def _fit_variables(
    run: Run, z: np.ndarray, frame: pd.DataFrame, subjects: dict[str, str | None]
) -> pd.DataFrame:
    results = []
    for name, nested in subjects.items():
        values, units = _tested(frame, name, nested)
        results.append(
            analysis.fit_variables(
                z,
                values.to_frame(),
                subjects=units,
                random_state=run.config["seed"],
                device=run.wanted_device,
            )
        )
    return pd.concat(results).dropna(subset="r2")


def _by_best_pattern(variables: pd.DataFrame) -> pd.DataFrame:
    """Centres and trends miss a batch that comes in patches, and patches miss a faint trend."""
    is_local = (variables.local_p < variables.p) | (
        (variables.local_p == variables.p) & (variables.local_r2 > variables.r2)
    )
    shown = pd.DataFrame(
        {
            "r2": variables.r2.mask(is_local, variables.local_r2),
            "p": (2 * variables[["p", "local_p"]].min(axis=1)).clip(upper=1),
            "pattern": np.where(is_local, "patches", np.where(variables.z1.isna(), "centres", "trend")),
        }
    )
    shown = shown.join(variables.drop(columns=["r2", "p", "local_r2", "local_p"]))
    return shown.sort_values(["p", "r2"], ascending=[True, False])


def _with_subjects(results: pd.DataFrame, subjects: dict[str, str | None]) -> pd.DataFrame:
    names = [subjects[name] or "" for name in results.index]
    return (results.assign(subjects=names) if any(names) else results).rename_axis("variable").reset_index()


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
