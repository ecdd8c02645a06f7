site_name: privfed
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: /site/

theme:
  name: material
  font: false  # or each view would fetch fonts from Google
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra:
  generator: false
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/site/api_pages.py
  - docs/site/doctests.py
  - docs/site/repository_links.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # the source is read and never imported, so torch is not loaded
            docstring_options:  # the arguments of a pydantic model are in no signature
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list  # a table would call every argument of a pydantic model required
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # keeps ε, as GitHub's anchors do

nav:
  - Home: index.md
  - Guides:
      - guides/audit-my-code.md
      - guides/check-a-claim.md
      - guides/choose-epsilon.md
      - guides/compare-methods.md
      - guides/test-a-mechanism.md
      - guides/extend-the-suite.md
  - Audits:
      - audits.md
      - programs.md
      - audit-checks.md
      - property-tests.md
  - Studies:
      - studies.md
      - data.md
      - attacks.md
      - results.md
      - running.md
      - releasing.md
  - Privacy:
      - privacy.md
      - trust.md
      - mechanisms.md
  - Methods:
      - methods.md
      - The papers' methods:
          - methods/desa.md
          - methods/fedlap.md
          - methods/feddm.md
          - methods/synthetic.md
          - methods/fedl2g.md
          - methods/shared-parts.md
          - methods/feddistr.md
          - methods/crfed.md
          - methods/baselines.md
      - writing-methods.md
  - Evidence:
      - findings.md
      - measurements.md
      - public-programs.md
      - published-claims.md
  - Reference:
      - glossary.md
      - api.md
      - API:
          - api/privfed.md
          - api/privfed.testing.md
          - api/privfed.methods.md
          - api/privfed.threats.md
          - api/accounting.md
          - api/accounting.testing.md
          - api/attacks.membership.md
          - api/attacks.inversion.md
          - api/attacks.inference.md
          - api/attacks.audit.md
          - api/reports.md
      - architecture.md
      - contributing.md
