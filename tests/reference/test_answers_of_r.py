"""Our results beside R's, on the made-up tables that `answers.R` wrote into this folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import torchreduce as tr
from tests.support import assert_near, exact_kl, nonmetric_stress, numpy, sammon_stress

FOLDER = Path(__file__).parent
R = json.loads((FOLDER / "answers.json").read_text())
SITES, COUNTS, MEASURES, PLANTS, SIGNALS = (
    pd.read_csv(FOLDER / f"{name}.csv") for name in ("sites", "counts", "measures", "plants", "signals")
)
BRAY, MAP = pdist(COUNTS, "braycurtis"), np.array(R["classical"]["points"])


def test_pca_is_prcomp(device):
    pca = tr.PCA(5, standardize=True, device=device)
    assert_near(abs(pca.fit_transform(MEASURES)), np.abs(R["pca"]["scores"]), 1e-9)
    assert_near(np.sqrt(pca.explained_variance_), R["pca"]["deviations"], 1e-9)


def test_kernel_pca_is_kernlabs(device):
    assert_near(tr.KernelPCA(3, sigma=40, device=device).fit(MEASURES).eigenvalues_, R["kernel_pca"], 1e-8)


def test_ica_finds_the_sources_of_fastica(device):
    patterns = tr.ICA(3, device=device).fit(SIGNALS).mixing_
    assert_near(np.sort(abs(patterns)), np.sort(np.abs(R["mixing"])), 1e-3)


@pytest.mark.parametrize("metric", R["dissimilarities"])
def test_a_dissimilarity_is_that_of_dist_or_vegdist(metric, device):
    d = numpy(tr.dissimilarity(COUNTS, metric=metric, device=device))
    assert_near(d[0, 1:], R["dissimilarities"][metric], 1e-9)


def test_gower_is_daisys(device):
    d = tr.dissimilarity(PLANTS, metric="gower", types={"soil": ["dry", "damp", "wet"]}, device=device)
    assert_near(d, squareform(np.array(R["gower"], float)), 1e-9)


def test_classical_mds_is_cmdscale(device):
    model, wanted = tr.ClassicalMDS(metric="braycurtis", device=device), R["classical"]
    assert_near(abs(model.fit_transform(COUNTS)), abs(MAP), 1e-9)
    assert_near(model.eigenvalues_, wanted["eigenvalues"], 1e-9)
    assert_near(model.goodness_of_fit_, wanted["fit"], 1e-9)
    assert_near(model.set_params(add_constant=True).fit(COUNTS).additive_constant_, wanted["constant"], 1e-8)


def test_sammons_stress_is_as_low_as_in_mass(device):
    z = tr.Sammon(metric="braycurtis", device=device).fit_transform(COUNTS)
    assert sammon_stress(BRAY, z) <= R["sammon"] * 1.0001


@pytest.mark.parametrize("ties", ["primary", "secondary"])
def test_nonmetric_mds_has_the_same_least_stress_as_monomds(ties, device):
    model = tr.NonmetricMDS(metric="braycurtis", ties=ties, n_init=500, device=device).fit(COUNTS)
    stresses = model.stress_, nonmetric_stress(BRAY, model.embedding_, ties)
    assert stresses == pytest.approx([R["nonmetric"][ties]] * 2, rel=2e-3)


def test_tsne_diverges_no_more_than_rtsne():
    """Each is the median of five seeds, which differ by a tenth."""
    ours = [
        exact_kl(pdist(SIGNALS), tr.TSNE(random_state=seed).fit_transform(SIGNALS), 30) for seed in range(5)
    ]
    assert np.median(ours) < 1.05 * np.median(R["tsne"])


def test_the_analyses_are_vegans(device):
    tree = tr.analysis.spanning_tree(COUNTS, metric="braycurtis", device=device)
    assert tree.total_length == pytest.approx(R["tree_length"], rel=1e-9)
    assert_near(tr.analysis.feature_scores(COUNTS, MAP), R["feature_scores"], 1e-9)
    variables = tr.analysis.fit_variables(MAP, SITES, device=device)
    assert_near(variables.loc["moisture", ["z1", "z2"]], R["variables"]["arrow"], 1e-9)
    assert_near(variables.r2, R["variables"]["r2"], 1e-9)
    groups = tr.analysis.permanova(COUNTS, SITES.use, metric="braycurtis", permutations=9999, device=device)
    assert_near([groups.f, groups.r2], R["permanova"][:2], 1e-9)
    assert groups.p == pytest.approx(R["permanova"][2], abs=0.02)
    assert tr.analysis.disparity(np.array(R["pca"]["scores"])[:, :2], MAP) == pytest.approx(R["disparity"])
