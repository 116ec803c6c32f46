site_name: riskcert
site_description: Guaranteed bounds on how often a model makes each kind of mistake, and what that costs.
strict: true
exclude_docs: |
  *.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from another site
hooks:
  - docs/command_reference.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Certify a model:
      - certifying.md
      - error-types.md
      - means.md
      - scores.md
      - comparing.md
      - proxy.md
      - language-models.md
      - report.md
  - Gate and monitor:
      - gate.md
      - sequential.md
      - monitoring.md
      - verifying.md
  - Train with a guarantee:
      - tuning.md
      - tables.md
      - scikit-learn.md
      - training.md
      - encoders.md
      - bounds.md
  - Reference:
      - commands.md
      - api.md
      - files.md
      - independence.md
      - file-format.md
      - architecture.md
  - Theory:
      - guarantee.md
      - claims.md
      - mathematics.md
      - papers.md
  - Measurements:
      - coverage.md
      - tightness.md
      - records.md
      - speed.md
