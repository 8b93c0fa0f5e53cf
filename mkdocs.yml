site_name: rayprobe
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start:
      - Overview: index.md
      - Glossary: glossary.md
  - Bring a model and data:
      - Zoos, Hugging Face and ONNX: models.md
      - Your own model: own-model.md
      - Data: data.md
  - Measure it:
      - Corruptions and leaderboards: stress.md
      - Robust accuracy: robust-accuracy.md
      - Certificates: certificates.md
      - Layers: layers.md
      - Directions and planes: directions.md
      - Attributions: attributions.md
      - During training: training.md
      - Long studies and comparisons: studies.md
  - Understand the results:
      - Reading the results: results.md
      - What is promised: guarantees.md
      - Notebooks and papers: papers.md
  - See worked studies:
      - Zoo models: zoo.md
      - Adversarial training: robust.md
      - The essay: essay.md
  - Look up:
      - Command line: cli.md
      - Python API: api.md
      - Run folders: run-format.md
      - Performance: performance.md
  - Extend it:
      - Plugins: plugins.md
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
