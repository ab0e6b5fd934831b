site_name: infogeo
exclude_docs: "*.py"
nav:
  - index.md
  - Fitting:
      - fitting.md
      - regression.md
      - separation.md
      - inference.md
      - dataframes.md
      - scale.md
      - saving.md
  - Families and geometry:
      - families.md
      - own-family.md
      - geometry.md
      - projections.md
      - priors.md
      - own-model.md
  - Adapters:
      - scikit-learn.md
      - plots.md
  - Reference:
      - conventions.md
      - api.md
      - figures.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_source: false
            show_root_heading: true
            show_submodules: false
