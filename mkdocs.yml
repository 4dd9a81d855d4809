site_name: hf_ood_prompt
site_description: Few-shot image classifiers that also say "none of these"
site_dir: out/site
use_directory_urls: false
theme:
  name: material
  font: false
  palette: {primary: teal}
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - How to:
      [data.md, training.md, scores.md, improving.md, app.md, evaluation.md, operating.md, new-camera.md, serving.md, export.md,
       sharing.md, methods.md, performance.md, faults.md]
  - Methods: [detector.md, longtail.md, selective.md, segmentation.md, results.md]
  - Reference: [cli.md, api/detector.md, api/results.md, api/other-methods.md, metrics.md, api/metrics.md]
  - architecture.md
