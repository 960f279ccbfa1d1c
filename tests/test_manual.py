"""The manual's commands and links are real."""

import inspect
import json
import re
import shlex
from pathlib import Path

import pytest

from concept_xai.cli.parser import parse_command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")


def test_every_command_parses():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    commands = [re.sub(r"\[.*?\]", "", line) for line in lines if line.startswith("concept-xai ")]
    assert len(commands) > 20
    for command in commands:
        call = parse_command(shlex.split(command, comments=True)[1:])
        inspect.signature(call.func).bind(**call.keywords)


def leads_somewhere(page, name, anchor):
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert not [link for link in LINK.findall(page.read_text(encoding="utf-8")) if not leads_somewhere(page, *link)]


def test_the_notebooks_links_into_the_manual_lead_somewhere():
    links = [
        (notebook, name, anchor)
        for notebook in sorted(ROOT.glob("nbs/**/*.ipynb"))
        if ".ipynb_checkpoints" not in notebook.parts
        for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        if cell["cell_type"] == "markdown"
        for name, anchor in LINK.findall("".join(cell["source"]))
        if "docs/" in name
    ]
    assert links and not [link for link in links if not leads_somewhere(*link)]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/\w+\.md)\)", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]
