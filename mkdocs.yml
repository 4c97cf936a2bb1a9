site_name: semipar
site_description: Semiparametric regression with R-style formulas
theme: readthedocs
nav:
  - Overview: index.md
  - Vignettes:
      - vignettes/wages.md
      - vignettes/questions.md
      - vignettes/panels.md
      - vignettes/instruments.md
      - vignettes/families.md
      - vignettes/wide.md
      - vignettes/selection.md
      - vignettes/treatments.md
      - vignettes/houses.md
      - vignettes/smoothers.md
      - vignettes/papers.md
  - Manual:
      - formulas.md
      - methods.md
      - curves.md
      - panels.md
      - instruments.md
      - families.md
      - treatments.md
      - partitions.md
      - output.md
      - translations.md
      - errors.md
      - api.md
  - Evidence:
      - accuracy.md
      - speed.md
  - architecture.md
exclude_docs: "*.py\n__pycache__/"
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
