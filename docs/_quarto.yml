# `make docs` reads this, and writes the list of pages and the sidebar into pages.yml.
project:
  type: website
  output-dir: _docs

metadata-files: [pages.yml]

website:
  title: concept_xai
  page-navigation: true
  search:
    type: overlay
  sidebar:
    style: docked
    collapse-level: 1

execute:
  enabled: false

format:
  html:
    # Markdown as GitHub and JupyterLab read it.
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-smart
    # The browser sets MathML itself, so formulas need no network.
    html-math-method: mathml
    toc: true
    fontsize: 15px
    code-overflow: wrap
    # A model's settings are one long span of code.
    header-includes: "<style>main li code {white-space: pre-wrap !important}</style>"
    tbl-colwidths: false
    grid:
      sidebar-width: 300px
      body-width: 1100px
      margin-width: 200px
