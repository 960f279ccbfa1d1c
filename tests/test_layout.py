"""A newcomer can find their way. The order of the folders is checked by import-linter."""

import ast
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from concept_xai.views.pages import inlined

ROOT = Path(__file__).parents[1]
TREES = {
    path.relative_to(ROOT / "concept_xai").with_suffix("").as_posix(): ast.parse(path.read_text(encoding="utf-8")).body
    for path in ROOT.glob("concept_xai/**/[!_]*.py")
}


def test_the_notebooks_mirror_the_package_and_no_number_is_used_twice():
    notebooks, exported = list(ROOT.glob("nbs/*/[0-9]*.ipynb")), set()
    assert len({(path.parent, path.name[:2]) for path in notebooks}) == len(notebooks)
    for path in notebooks:
        source = "".join(line for cell in json.loads(path.read_bytes())["cells"] for line in [*cell["source"], "\n"])
        for module in re.findall(r"^#\| default_exp (\S+)", source, re.MULTILINE):
            assert module == f"{path.parent.name}.{path.stem[3:]}"
            exported.add(module.replace(".", "/"))
    assert exported == set(TREES)


def test_no_two_public_things_share_a_name():
    lists = (ast.literal_eval(next(n.value for n in tree if isinstance(n, ast.Assign))) for tree in TREES.values())
    counts = Counter(name for names in lists for name in names)
    assert len(counts) > 500 and not [name for name, count in counts.items() if count > 1]


def test_every_public_class_has_a_docstring():
    classes = [node for tree in TREES.values() for node in tree if isinstance(node, ast.ClassDef)]
    assert classes and not [node.name for node in classes if node.name[0] != "_" and not ast.get_docstring(node)]


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("concept_xai/views/static/*.js")))
def test_a_script_joined_with_its_imports_needs_no_other_file_and_declares_nothing_twice(name):
    script = inlined(name)
    declared = re.findall(r"^(?:async )?(?:function|class|const|let) (\w+)", script, re.MULTILINE)
    assert not re.search(r"^import ", script, re.MULTILINE) and len(set(declared)) == len(declared) > 0
