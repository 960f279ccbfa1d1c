"""Build the notebooks and the manual into one site in `_docs/`, from the stored outputs: `make docs`.

The site has the repository's layout, so that the links between its pages are those of a clone.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from nbdev.serve import proc_nbs

README, TOUR = Path("README.md"), Path("nbs/index.ipynb")
RESULTS = [Path("figures", f"{name}.md") for name in ("scoreboard", "lcbm", "bi_ice")]
FIRST_FOLDERS = {
    "tutorials": "Tutorials",
    "methods": "Methods",
    "paper_lcbm": "The LCBM paper",
    "paper_bi_ice": "The Bi-ICE paper",
}


def links(page: Path, before: str = "") -> list[Path]:
    """The files that `page` links to, in order. Only links that follow the pattern `before` count."""
    targets = re.findall(before + r"\[[^\]]*\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    return [Path(os.path.normpath(page.parent / target)) for target in targets]


def in_order(pages: Iterable[Path], index: Path) -> list[Path]:
    """The `pages` that the tables of `index` list, in that order, and then the others by name."""
    listed = links(index, before=r"\| ") if index.exists() else []
    places = {page: place for place, page in enumerate(listed)}
    return sorted(pages, key=lambda page: (places.get(page, len(listed)), page))


def section(index: Path, title: str | None = None) -> dict[str, object]:
    """The sidebar's entry for the folder of `index`, which is named by that notebook unless there is a `title`."""
    pages = in_order(set(index.parent.glob("*.ipynb")) - {index}, index if index.exists() else TOUR)
    heading = {"section": title or index} | ({"href": index} if index.exists() else {})
    return {**heading, "contents": pages}


def pages_and_sidebar() -> dict[str, object]:
    """The part of Quarto's settings that depends on which files there are."""
    manual = [*in_order(Path("docs").glob("*.md"), README), Path("CHANGELOG.md")]
    linked = {target for page in (README, *RESULTS, *manual) for target in links(page)}
    tables = sorted(page for page in linked if page.suffix == ".md" and page.parts[0] in ("figures", "concept_sets"))
    source = sorted(index for index in Path("nbs").glob("*/00_index.ipynb") if index.parent.name not in FIRST_FOLDERS)
    sidebar = [
        {"text": "Overview", "href": README},
        {"text": "The tour", "href": TOUR},
        *(section(Path("nbs", folder, "00_index.ipynb"), title) for folder, title in FIRST_FOLDERS.items()),
        {"section": "The papers' results", "contents": RESULTS},
        {"section": "Manual", "contents": manual},
        {"section": "The rest of the source", "contents": [section(index) for index in source]},
    ]
    render = [README, *manual, *tables, "nbs/**/*.ipynb"]
    return {"project": {"render": render}, "website": {"sidebar": {"contents": sidebar}}}


def prepare_notebook(path: Path) -> None:
    """Give the title a cell of its own, since nbdev drops the rest of that cell, and show widgets as their pictures."""
    notebook = json.loads(path.read_bytes())
    cells = notebook["cells"]
    if first := next((cell for cell in cells if cell["cell_type"] == "markdown"), None):
        cells.insert(0, {"cell_type": "markdown", "metadata": {}, "source": first["source"][:1]})
        del first["source"][:1]
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    path.write_text(json.dumps(notebook), encoding="utf-8")


def prepare_page(path: Path) -> None:
    """Make the first heading of a Markdown page its title. A table of results has none, and goes by its file's name."""
    text = path.read_text(encoding="utf-8")
    title, _, body = (
        text[2:].partition("\n") if text.startswith("# ") else (f"{path.parent.name}/{path.stem}", "", text)
    )
    path.write_text(f"---\ntitle: {json.dumps(title)}\n---\n\n{body}", encoding="utf-8")


def write_project() -> Path:
    """Write Quarto's project into nbdev's `_proc/`. The real photos in `figures/photos/` stay out of it."""
    with tempfile.TemporaryDirectory() as copy:
        for path in shutil.copytree(Path("nbs"), Path(copy, "nbs")).rglob("*.ipynb"):
            prepare_notebook(path)
        project: Path = proc_nbs(copy, n_workers=0, force=True)
    for folder in ("benchmarks", "concept_sets", "docs", "figures", "results"):
        shutil.copytree(folder, project / folder, ignore=shutil.ignore_patterns("photos", "own", "all.pdf", "_*"))
    for file in (README, "CHANGELOG.md", "LICENSE", "CITATION.cff", "docs/_quarto.yml"):
        shutil.copy(file, project)
    for path in project.rglob("*.md"):
        prepare_page(path)
    (project / "pages.yml").write_text(json.dumps(pages_and_sidebar(), default=Path.as_posix), encoding="utf-8")
    return project


if __name__ == "__main__":
    project = write_project()
    subprocess.run(["quarto", "render"], cwd=project, check=True)
    shutil.rmtree("_docs", ignore_errors=True)
    shutil.move(project / "_docs", "_docs")
    print("Open _docs/index.html. Its search needs a server: python3 -m http.server --bind 127.0.0.1 --directory _docs")
