site_name: rayprobe
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Overview: index.md
  - Using it:
      - Reading the results: results.md
      - What is promised: guarantees.md
      - Zoo models: zoo.md
      - Your own model: own-model.md
      - Data: data.md
      - Attributions: attributions.md
      - Long studies and comparisons: studies.md
      - Plugins: plugins.md
  - Measurements:
      - The essay: essay.md
      - Adversarial training: robust.md
      - Performance: performance.md
  - Reference:
      - Command line: cli.md
      - Python API: api.md
      - Run folders: run-format.md
      - Architecture: architecture.md
      - Development: development.md
markdown_extensions: [tables, fenced_code]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_", "!^__init__$"]
