"""Every comparison: its section of the page, its name, its job in words, and how to make it."""

from collections.abc import Callable
from functools import partial

from sklearn.datasets import load_digits

from benchmarks import cases, synthetic
from benchmarks import contenders as who
from benchmarks.data import Data

TSNE_PEERS = ("scikit-learn-intelex", "scranpy", "openTSNE")
UMAP_PEERS = ("umap-learn", "scranpy", "manifolds-rs")
MDS_NAMES = {"stress": "metric MDS", "sammon": "Sammon", "nonmetric": "nonmetric MDS"}

SECTIONS: dict[str, dict[str, tuple[str, Callable[[Data], cases.Case]]]] = {
    "t-SNE, UMAP and PaCMAP": {
        "tsne_5k": (
            "t-SNE, 5,000 digits",
            lambda data: cases.tsne(
                data.some(5000), (*TSNE_PEERS, "manifolds-rs", "scikit-learn", "TorchDR (GPU)")
            ),
        ),
        "tsne_70k": ("t-SNE, 70,000 digits", lambda data: cases.tsne(data.reduced, TSNE_PEERS)),
        "tsne_fashion": ("t-SNE, 70,000 clothes", lambda data: cases.tsne(data.fashion(), TSNE_PEERS[:1])),
        "tsne_3d": ("t-SNE in 3-D, 70,000 digits", lambda data: cases.tsne(data.reduced, (), n_components=3)),
        "tsne_new_rows": (
            "t-SNE, 60,000 digits and 10,000 new",
            lambda data: cases.placement(data, data.reduced, "TSNE"),
        ),
        "tsne_1m": ("t-SNE, a million digits", lambda data: cases.tsne(data.shifted(1_000_000), ())),
        "umap_6k": ("UMAP, 6,000 digits", lambda data: cases.umap(data.some(6000), UMAP_PEERS)),
        "umap_70k": ("UMAP, 70,000 digits", lambda data: cases.umap(data.reduced, UMAP_PEERS)),
        "umap_fashion": ("UMAP, 70,000 clothes", lambda data: cases.umap(data.fashion(), UMAP_PEERS[:1])),
        "umap_new_rows": (
            "UMAP, 60,000 digits and 10,000 new",
            lambda data: cases.placement(data, data.reduced, "UMAP"),
        ),
        "umap_1m": ("UMAP, a million digits", lambda data: cases.umap(data.shifted(1_000_000), ())),
        "pacmap_70k": ("PaCMAP, 70,000 digits", lambda data: cases.pacmap(data.reduced)),
    },
    "Spectral maps, diffusion maps, Isomap and PHATE": {
        "spectral_20k": ("spectral map, 20,000 digits", lambda data: cases.spectral(data.some(20_000))),
        "diffusion_20k": (
            "diffusion map, 20,000 digits",
            lambda data: cases.manifold(data.some(20_000), "DiffusionMap", {"scanpy": who.scanpy_diffusion}),
        ),
        "isomap_5k": (
            "Isomap, 5,000 digits",
            lambda data: cases.manifold(data.some(5000), "Isomap", {"scikit-learn": who.their_isomap}),
        ),
        "isomap_landmarks": (
            "Isomap, 5,000 digits on 1,000 landmarks",
            lambda data: cases.isomap_landmarks(data.some(5000)),
        ),
        "isomap_70k": ("Isomap, 70,000 digits", lambda data: cases.manifold(data.reduced, "Isomap", {})),
        "phate_20k": (
            "PHATE, 20,000 digits",
            lambda data: cases.manifold(data.some(20_000), "PHATE", {"phate": who.phate}),
        ),
        "phate_tree": (
            "PHATE, 3,000 rows on six noisy branches",
            lambda data: cases.phate_tree(data.size(3000)),
        ),
    },
    "The neighbour search": {
        "neighbours_15": ("15 neighbours, 70,000 digits", lambda data: cases.search(data.reduced, 15)),
        "neighbours_90": ("90 neighbours, 70,000 digits", lambda data: cases.search(data.reduced, 90)),
        "neighbours_15_pixels": (
            "15 neighbours, 55,000 × 784 pixels",
            lambda data: cases.search(data.mnist.values[: data.size(55_000)], 15),
        ),
        "neighbours_sentences": (
            "15 neighbours, 40,000 sentences",
            lambda data: cases.search(data.sentences(), 15, "cosine"),
        ),
        "neighbours_texts": (
            "15 neighbours, 200,000 texts by cosine",
            lambda data: cases.sparse_search(synthetic.texts(data.size(200_000)), 15, "cosine"),
        ),
        "neighbours_molecules": (
            "15 neighbours, 200,000 molecules by Jaccard",
            lambda data: cases.sparse_search(synthetic.fingerprints(data.size(200_000)), 15, "jaccard"),
        ),
        "neighbours_3m": (
            "14 neighbours, 3.4 million digits",
            lambda data: cases.search(data.shifted(3_430_000), 14),
        ),
        "neighbours_1m": (
            "90 neighbours, a million digits",
            lambda data: cases.search(data.shifted(1_000_000), 90, with_peer=False),
        ),
    },
    "PCA, kernel PCA, ICA and NMF": {
        "pca": ("PCA, 70,000 × 784 pixels to 50", lambda data: cases.pca(data.mnist.values, 50)),
        "pca_dense": (
            "PCA, dense 70,000 × 784 to 50",
            lambda data: cases.pca(synthetic.dense(data.size(70_000), 784), 50),
        ),
        "pca_small": ("PCA, dense 3,100 × 120 to 10", lambda data: cases.pca(synthetic.dense(3100, 120), 10)),
        "pca_wide": (
            "PCA, dense 500 × 20,000 to 10",
            lambda data: cases.pca(synthetic.dense(500, 20_000), 10),
        ),
        "pca_sparse": (
            "PCA, 15,000 × 12,000 log counts to 40",
            lambda data: cases.pca(synthetic.counts(data.size(15_000), 12_000).log1p(), 40),
        ),
        "pca_standardised": (
            "PCA, the same counts standardised",
            lambda data: cases.standardised_pca(synthetic.counts(data.size(15_000), 12_000).log1p(), 40),
        ),
        "choose_k": (
            "PCA's choice of k, dense 2,000 × 2,000",
            lambda data: cases.choose_k(synthetic.dense(2000, 2000)),
        ),
        "kernel_pca_2k": (
            "kernel PCA, dense 2,000 × 50 to 10",
            lambda data: cases.kernel_pca(synthetic.dense(2000, 50), True),
        ),
        "kernel_pca_10k": (
            "kernel PCA, 10,000 digits to 10",
            lambda data: cases.kernel_pca(data.some(10_000), True),
        ),
        "kernel_pca_70k": (
            "kernel PCA, 70,000 digits to 10",
            lambda data: cases.kernel_pca(data.reduced, False),
        ),
        "ica": ("ICA, 70,000 digits to 50", lambda data: cases.ica(data.reduced)),
        "ica_small": ("ICA, 2,000 × 8 mixed signals", lambda data: cases.ica(synthetic.mixtures(2000, 8))),
        "nmf": ("NMF, 70,000 × 784 pixels to 32", lambda data: cases.median_nmf(data.mnist.values, 32)),
        "nmf_small": ("NMF, 1,797 × 64 pixels to 10", lambda data: cases.nmf(load_digits().data, 10)),
        "nmf_counts": (
            "NMF, 1,500 × 80 dense counts to 8",
            lambda data: cases.nmf(synthetic.counts(1500, 80, density=5).toarray(), 8),
        ),
        "nmf_sparse": (
            "NMF, 10,000 × 2,000 counts to 20",
            lambda data: cases.nmf(synthetic.counts(data.size(10_000), 2000), 20),
        ),
        "nmf_sparse_kl": (
            "NMF with KL, 10,000 × 2,000 counts to 20",
            lambda data: cases.nmf(synthetic.counts(data.size(10_000), 2000), 20, "kl"),
        ),
    },
    "The MDS family": {
        "metric_mds_50": ("metric MDS, 50 digits", lambda data: cases.mds(data.reduced[:50], "stress")),
        "metric_mds_200": ("metric MDS, 200 digits", lambda data: cases.mds(data.reduced[:200], "stress")),
        "metric_mds_5k": ("metric MDS, 5,000 digits", lambda data: cases.mds(data.some(5000), "stress")),
        "sammon_5k": ("Sammon, 5,000 digits", lambda data: cases.mds(data.some(5000), "sammon")),
        "nonmetric_mds_50": (
            "nonmetric MDS, 50 digits",
            lambda data: cases.mds(data.reduced[:50], "nonmetric"),
        ),
        "nonmetric_mds_2k": (
            "nonmetric MDS, 2,000 digits",
            lambda data: cases.mds(data.some(2000), "nonmetric"),
        ),
        "nonmetric_mds_ties": (
            "nonmetric MDS, 3,000 × 20 tied ratings",
            lambda data: cases.ties(data.size(3000)),
        ),
        **{
            f"{name.lower().replace(' ', '_')}_70k": (
                f"{name}, 70,000 digits",
                partial(cases.large_mds, kind=kind),
            )
            for kind, name in MDS_NAMES.items()
        },
    },
    "Networks": {
        "autoencoder": ("autoencoder, 60,000 × 784 pixels to 30", cases.autoencoder),
        "parametric_tsne": (
            "parametric t-SNE, 60,000 × 784 pixels",
            lambda data: cases.placement(data, data.mnist.values, "ParametricMap"),
        ),
        **{
            f"parametric_{kind}": (
                f"parametric {name}, 60,000 × 784 pixels",
                partial(cases.parametric_mds, kind=kind),
            )
            for kind, name in MDS_NAMES.items()
        },
    },
    "Dissimilarities and files": {
        "gower": (
            "Gower, 10,000 × 20 mixed columns",
            lambda data: cases.pairs(synthetic.mixed(data.size(10_000)), "gower"),
        ),
        "euclidean": (
            "Euclidean, dense 8,000 × 768",
            lambda data: cases.pairs(synthetic.dense(data.size(8000), 768), "euclidean"),
        ),
        "braycurtis": (
            "Bray-Curtis, 3,000 × 2,000 counts",
            lambda data: cases.pairs(synthetic.counts(data.size(3000), 2000).toarray(), "braycurtis"),
        ),
        "jaccard": (
            "Jaccard, 3,000 × 2,000 counts",
            lambda data: cases.pairs(synthetic.counts(data.size(3000), 2000).toarray(), "jaccard"),
        ),
        "csv_floats": (
            "reading CSV, 10,000 × 1,000 floats",
            lambda data: cases.csv(data.csv_file("floats", 10_000, 1000, counts=False)),
        ),
        "csv_counts": (
            "reading CSV, 100 × 20,000 counts",
            lambda data: cases.csv(data.csv_file("counts", 100, 20_000, counts=True)),
        ),
        "counts_to_pca": ("10x file of 100,000 × 30,000 to 50 components", cases.counts),
    },
}
CASES = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
# The jobs of the page of headlines, each with its fastest peer alone.
HEADLINES = {
    "umap_6k": "umap-learn",
    "umap_70k": "umap-learn",
    "pacmap_70k": "brisc",
    "tsne_70k": "scikit-learn-intelex",
    "tsne_1m": None,
    "neighbours_15_pixels": "rinnd",
    "neighbours_sentences": "rinnd",
    "neighbours_3m": "rinnd",
    "neighbours_texts": "pynndescent",
    "neighbours_molecules": "pynndescent",
    "pca_sparse": "scikit-learn",
    "pca_standardised": "brisc",
    "pca_small": "scikit-learn",
    "nmf": "scikit-learn",
    "nmf_counts": "scikit-learn",
}
