site_name: torchreduce
site_dir: build/site
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme: {font: false, features: [content.code.copy]}
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            extensions: [scripts/site_docstrings.py]
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials: [tutorials/spreadsheet.md, tutorials/single-cells.md, tutorials/samples.md, tutorials/ordination.md, tutorials/embeddings.md]
  - other-tools.md
  - Methods:
      - choosing.md
      - shapes.md
      - overall-layout.md
      - methods/pca.md
      - methods/kernel_pca.md
      - methods/ica.md
      - methods/nmf.md
      - methods/classical_mds.md
      - methods/metric_mds.md
      - methods/sammon.md
      - methods/nonmetric_mds.md
      - methods/tsne.md
      - methods/umap.md
      - methods/pacmap.md
      - methods/spectral.md
      - methods/diffusion_map.md
      - methods/isomap.md
      - methods/phate.md
      - methods/autoencoder.md
      - methods/parametric.md
  - Data: [files.md, large-data.md, preprocessing.md, samples.md, dissimilarities.md, neighbors.md]
  - Results: [analysis.md, new-rows.md, figures.md, saved-models.md]
  - Running: [library.md, command-line.md, gpu.md, training.md]
  - Reference: [api.md, headlines.md, benchmarks.md, architecture.md]
