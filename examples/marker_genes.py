"""From counts to a figure of clusters and their marker genes: python marker_genes.py cells.h5ad"""

import sys

import torchreduce as tr

counts = tr.read(sys.argv[1])
logs = tr.Preprocess(normalize=10_000, log1p=True).fit_transform(counts)
variable = tr.Preprocess(normalize=10_000, log1p=True, top_features=2000).fit_transform(counts)
scores = tr.PCA(30).fit_transform(variable)

umap = tr.UMAP()
z = umap.fit_transform(scores)
clusters = tr.analysis.cluster(scores, method="leiden", resolution=0.6).names
markers = tr.analysis.markers(logs, clusters, features=counts.features)

best = markers.groupby("group", observed=True).feature.first()
genes = {gene: logs[:, [counts.features.index(gene)]].toarray()[:, 0] for gene in best[:5]}
tr.plot.embedding(z, clusters, color=genes, model=umap, title="Clusters, and log counts of markers").savefig(
    "cells.png"
)
tr.plot.markers(markers, title="Marker genes").savefig("markers.png")
print(best.to_string())
