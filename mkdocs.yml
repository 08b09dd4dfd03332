# `mkdocs serve` shows the manual with its search. `mkdocs build` writes pages that open from disk.
site_name: metaderm
site_description: A benchmark suite for few-shot diagnosis of rare skin diseases. For research, not clinical use.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }  # a line may name several
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - glossary.md
  - Tutorials:
      - tutorials/benchmark.md
      - tutorials/method.md
      - tutorials/clinic.md
  - How-to:
      - Data:
          - how-to/own-images.md
          - how-to/layouts.md
          - how-to/duplicates.md
      - Benchmarking:
          - how-to/running.md
          - how-to/foundation-models.md
          - how-to/cases.md
          - how-to/leaderboard.md
          - how-to/reproducing.md
      - Your own method:
          - how-to/extending.md
          - how-to/other-programs.md
      - Classifiers:
          - how-to/predict.md
          - how-to/taxonomy.md
          - how-to/checklist.md
      - Audits:
          - how-to/skin-tone.md
          - how-to/robustness.md
          - how-to/ood.md
          - how-to/explain.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/datasets.md
      - reference/protocols.md
      - reference/settings.md
      - reference/formats.md
      - reference/privacy.md
      - reference/architecture.md
      - reference/citing.md
      - changelog.md
  - Measurements:
      - measurements/index.md
      - measurements/results.md
      - Leaderboard: measurements/leaderboard.md
      - measurements/defaults.md
      - measurements/accuracy.md
      - measurements/cases.md
      - measurements/predict.md
      - measurements/mahajan2020.md
      - measurements/intervals.md
      - measurements/duplicates.md
      - measurements/classifiers.md
      - measurements/skin-tone.md
      - measurements/audits.md
      - measurements/performance.md
