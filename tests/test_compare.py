"""Comparisons, and methods that join them from outside."""

import csv
import json
import logging
import re
import shutil
import statistics
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from fixtures.stored_comparison import compare_squares
from IPython.core.compilerop import CachingCompiler
from PIL import Image
from scipy.stats import binomtest
from torch import nn

import concept_xai as cx
from concept_xai.comparison.table import COMPARED_METRICS, Comparison, ComparisonRow
from concept_xai.methods import registry
from concept_xai.methods.focused import Focused
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.fingerprint import code_digest

QUICK = {"backbone": "tiny-birds", "epochs": 2, "seeds": 1, "trials": 1, "out": "table"}
COMMAND = ["compare", "images", "--backbone", "tiny-birds", "--epochs", "2", "--out", "table"]
MINE = """
from __future__ import annotations
from dataclasses import dataclass
from torch import nn
import concept_xai as cx

@dataclass(frozen=True)
class MyOptions(cx.ConceptOptions):
    scale: float = 1.0

class Mine(cx.ConceptModel):
    method, options_type = "mine", MyOptions

    def __init__(self, backbone, classes, concepts, options):
        super().__init__(backbone, classes, concepts, options)
        self.layer = nn.Linear(backbone.width, len(concepts))

    def read(self, features):
        maps = self.options.scale * self.layer(self.standardise(features.grid.flatten(1, 2))) / 144
        return cx.ConceptMaps(maps, 0 * self.layer.bias, maps.relu())
"""


@pytest.fixture(autouse=True)
def _restore_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def fits():
    """The method of each fit that is really done, by the line that it prints."""

    def note(record):
        done.extend(re.findall(r"^([\w-]+)\S* \((?:seed|trial)", record.getMessage()))
        return True

    done, log = [], logging.getLogger("concept_xai")
    log.addFilter(note)
    yield done
    log.removeFilter(note)


def table():
    with open("table/comparison.csv", encoding="utf-8") as file:
        return {row["method"]: row for row in csv.DictReader(file)}


def test_every_method_gets_a_row_or_says_what_it_needs(bird_folder, command, released):
    tables = ["--concepts", "concepts.csv", "--clicks", "truth/points.csv", "--teacher", "annotations"]
    status, output, _ = command(*COMMAND, *tables, "--seeds", "1", "--trials", "1", "--set", "clip_model=nowhere")
    rows = table()
    assert (
        status == 0
        and list(rows) == [method_class.method for method_class in registry.BUILT_IN]
        and "Not run: labo" in output
    )
    assert {name for name in released if not rows[name]["accuracy"]} == {"labo", "sparse-cbm"}
    assert "ViT-B-16" in rows["labo"]["needs"] and rows["black-box"]["supervision"] == "classes"
    assert rows["lf-cbm"]["supervision"] == "classes, class-concept table, parts marked on 36 photos"
    assert "in CLIP's place" in rows["lf-cbm"]["departures"] and rows["cbm"]["backbone"] == "tiny-birds, frozen"
    assert all(bool(row["pointing"]) == bool(row["swapped"]) == bool(row["centre"]) for row in rows.values())
    assert all("labo" in Path(f"table/comparison.{ending}").read_text() for ending in ("md", "tex"))
    assert Image.open("table/comparison.png").width > 1000


def test_with_images_alone_the_methods_that_need_no_concepts_run(bird_folder, released):
    records = [r for r in cx.compare(cx.load_data("images"), **QUICK).records() if r["method"] in released]
    assert [r["method"] for r in records if not r["needs"]] == ["bi-ice", "concept-transformer", "black-box"]
    assert all("--concepts" in record["needs"] for record in records if record["needs"])


def test_a_row_is_the_mean_of_what_fit_gives_with_the_value_that_won_on_validation(birds, tmp_path):
    few = replace(birds, samples=tuple(s for s in birds.samples if s.split == "test" or int(s.path.stem) < 10))
    settings = {**QUICK, "seeds": 2, "trials": 3, "seed": 5, "out": tmp_path}
    (record,) = cx.compare(few, ["focused"], **settings).records()

    def fitted(rate, seed):
        return cx.fit(few, backbone="tiny-birds", epochs=2, seed=seed, options={"learning_rate": rate})

    last = {rate: fitted(rate, 5).provenance.validation_history[-1] for rate in (0.01, 0.00333, 0.03)}
    best = min(last, key=lambda rate: last[rate]["validation loss"])
    assert (record["tuned"], record["trials"], record["seeds"]) == (f"learning_rate={best}", 3, 2)
    results = [evaluate(fitted(best, seed), few) for seed in (5, 6)]
    for name in ("accuracy", "pointing"):  # cached features are in half precision, which can move one photo
        assert record[name] == pytest.approx(statistics.mean(getattr(r, name) for r in results), abs=0.6)
        assert record[f"{name}_sd"] == pytest.approx(statistics.stdev(getattr(r, name) for r in results), abs=0.6)


def test_all_get_the_same_budget_and_each_photo_is_read_once(small, fits, tmp_path, monkeypatch):
    class Counting(nn.AvgPool2d):
        def forward(self, pixels):
            read.append(len(pixels) * (len(pixels) > 1))  # not the test pattern
            return super().forward(pixels)

    read = []
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    cx.compare(small, "black-box+solver=loop,pcbm", **{**QUICK, "seeds": 2, "trials": 3, "backbone": Counting(32)})
    assert fits == ["black-box"] * 5 + ["pcbm"] * 5 and sum(read) == len(small.samples)


def test_a_rerun_does_only_what_is_missing(bird_folder, fits):
    def rerun(data, methods, **changes):
        fits.clear()
        cx.compare(data, methods, **{**QUICK, **changes})
        return fits

    assert rerun(cx.load_data("images"), "black-box,cbm") == ["black-box"]
    small = cx.load_data("images", concepts="concepts.csv")
    assert rerun(small, "black-box,cbm") == ["cbm"]
    assert rerun(small, "cbm,black-box", seeds=2) == ["cbm", "black-box"]
    assert rerun(small, "cbm,labo", options={"clip_model": tiny_clip()}) == ["labo"]
    assert rerun(small, "cbm,black-box", options={"cbm.penalty": 0.01}) == ["cbm"]
    assert rerun(small, "cbm", overwrite=True) == ["cbm"]
    for path in Path("table/fits").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert rerun(small, "cbm") == ["cbm"] and rerun(small, "cbm") == []


def edit(name, old, new):
    def change():
        assert old in Path(name).read_text()
        Path(name).write_text(Path(name).read_text().replace(old, new, 1))

    return change


def repaint(split):
    return lambda: Image.new("RGB", (240, 192), "red").save(sorted(Path("images", split).rglob("*.jpg"))[-1])


@pytest.mark.parametrize(
    "change",
    [
        repaint("train"),
        repaint("test"),
        edit("clicks.csv", ",beak,", ",tail,"),
        edit("concepts.csv", "red-crowned fantail,", "blue-crowned fantail,"),
        {"epochs": 3},
        {"balance": True},
        {"seed": 1},
        {"image_size": 64},
        {"finetune": True},
        {"teacher": "annotations"},
        {"backbone": nn.AvgPool2d(16)},
        {"options": {"place_weight": 1}},
    ],
)
def test_no_row_made_with_other_settings_is_reused(small, fits, change):
    cx.compare(small, "focused", **QUICK)
    changes = change() or {} if callable(change) else change
    cx.compare(cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv"), "focused", **{**QUICK, **changes})
    assert fits == ["focused", "focused"]


def test_a_fine_tuned_seed_starts_from_the_pretrained_backbone(small):
    both, second = (
        cx.compare(small, "focused,pcbm", **{**QUICK, "out": None, **s}, finetune=True)
        for s in ({"seeds": 2}, {"seed": 1})
    )
    assert both.rows[0].fits[1]["accuracy"] == second.rows[0].fits[0]["accuracy"]
    assert [row.backbone for row in both.rows] == ["tiny-birds, fine-tuned", "tiny-birds, frozen"]


def test_a_method_joins_from_a_file_and_its_code_counts(bird_folder, command, fits):
    Path("mine.py").write_text(MINE)
    arguments = [
        *COMMAND,
        "--concepts",
        "concepts.csv",
        "--methods",
        "mine:Mine+scale=2",
        "--seeds",
        "1",
        "--trials",
        "1",
    ]
    assert command(*arguments)[0] == command(*arguments)[0] == 0 and list(table()) == ["mine+scale=2"]
    edit("mine.py", "/ 144", "/ 100")()
    del sys.modules["mine"]
    assert command(*arguments)[0] == 0 and fits == ["mine", "mine"]
    assert cx.check_method("mine:Mine").accuracy > 80


def test_a_run_of_ones_own_method_never_imports_it(bird_folder, command):
    Path("mine.py").write_text(MINE)
    assert command("fit", *COMMAND[1:-1], "run", "--concepts", "concepts.csv", "--method", "mine:Mine")[0] == 0
    del sys.modules["mine"], registry.METHODS["mine"]
    status, _, error = command("explain", "run", "images/test")
    assert status == 2 and "--method mine:Mine" in error and "mine" not in sys.modules
    assert command("explain", "run", "images/test", "--method", "mine:Mine")[0] == 0


def test_a_class_from_a_notebook_is_known_by_its_code():
    def digest(source):
        cell = "def helper(x): return x + 1\n" + MINE.replace("from __future__ import annotations", "") + source
        exec(compile(cell, CachingCompiler().cache(cell), "exec"), scope := {"__name__": "__main__"})
        return code_digest(scope["Mine"])

    uses = "\n    def lr_scale(self, name): return helper(2)\n"
    variants = ["", uses, uses.replace("2", "3"), uses + "def helper(x): return x + 2"]
    assert digest(uses) == digest("\n\n" + uses) and len(set(map(digest, variants))) == 4


@pytest.mark.parametrize(
    ("reads", "setting"),
    [
        ("WEIGHTS[0]", "WEIGHTS = [{}, 5]"),
        ("WEIGHTS['a'][1]", "WEIGHTS = {{'a': (0, {})}}"),
        ("WEIGHTS.item()", "import torch; WEIGHTS = torch.tensor({})"),
        ("WEIGHTS[0]", "import numpy; WEIGHTS = numpy.full(3, {})"),
        ("sum(SCALE for _ in 'ab')", "SCALE = {}"),
        ("self.sizes[0]", "Mine.sizes = ({},)"),
        ("scaled()", "SCALE = {}\ndef scaled(by=SCALE): return by"),
        ("scaled()", "def make(n): return lambda: n\nscaled = make({})"),
        ("settings.scale", "class Settings: pass\nsettings = Settings(); settings.scale = {}"),
        ("settings.scale", "import argparse; settings = argparse.Namespace(scale={})"),
        ("settings.SCALE", "import types; settings = types.ModuleType('settings'); settings.SCALE = {}"),
        ("activation(1)", "import math; activation = [0, math.sin, math.cos][{}]"),
    ],
)
def test_a_value_that_a_method_reads_counts_as_its_code(reads, setting):
    def digest(value):
        cell = MINE.replace("from __future__ import annotations", "")
        cell += f"\n    def lr_scale(self, name): return {reads}\n{setting.format(value)}"
        exec(compile(cell, CachingCompiler().cache(cell), "exec"), scope := {"__name__": "__main__"})
        return code_digest(scope["Mine"])

    assert digest(1) == digest(1) != digest(2)


def test_a_class_without_source_is_never_taken_for_another(small, fits):
    exec(MINE.replace("from __future__ import annotations", ""), scope := {"__name__": "__main__"})
    for _ in range(2):
        cx.compare(small, [scope["Mine"]], **QUICK)
    assert fits == ["mine", "mine"]


def test_what_is_no_method_is_refused():
    class Unfinished(cx.ConceptModel):
        method = "unfinished"

    class Undecorated(cx.ConceptOptions):
        size: int = 3

    @dataclass(frozen=True)
    class Odd(cx.ConceptOptions):
        sizes: tuple = (1, 2)

    for method_class, message in [
        (nn.Linear, "subclass of cx.ConceptModel"),
        (type("Copy", (Focused,), {}), "name of its own"),
        (Unfinished, "lacks read"),
        (type("A", (Focused,), {"method": "a", "options_type": Undecorated}), "@dataclass"),
        (type("B", (Focused,), {"method": "b", "options_type": Odd}), "bool, int, float or str"),
    ]:
        with pytest.raises(cx.InputError, match=message):
            cx.register(method_class)


class Forgetful(Focused):
    method, gain = "forgetful", 1

    def on_fit_end(self, train_data):
        self.gain = 2

    def read(self, features):
        found = super().read(features)
        return found._replace(maps=self.gain * found.maps)


class Unseeded(Focused):
    method, calls = "unseeded", iter(range(9))

    def on_fit_end(self, train_data):
        self.head.bias[0] += next(self.calls)


class Clueless(Focused):
    method = "clueless"

    def on_fit_end(self, train_data):
        self.head.weight.zero_()


class Misplaced(Focused):
    method = "misplaced"

    def compute_output(self, features):
        output = super().compute_output(features)
        return output._replace(maps=torch.zeros_like(output.maps))


@pytest.mark.parametrize(
    ("method_class", "promise"),
    [(Forgetful, "loaded run"), (Unseeded, "one seed"), (Clueless, "above chance"), (Misplaced, "each score")],
)
def test_the_contract_catches_a_broken_method(method_class, promise):
    with pytest.raises(AssertionError, match=promise):
        cx.check_method(method_class, options={"epochs": 1})


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (["--methods", "cbm,pcmb"], "Did you mean 'pcbm'"),
        (["--methods", ","], "no method to compare"),
        (["--methods", "nowhere:Thing"], "Cannot import"),
        (["--methods", "cbm+mode=wild"], "cbm+mode=wild: The option mode"),
        (["--set", "alpah=0"], "Did you mean 'alpha'"),
        (["--set", "lcbm.alpha=0", "--methods", "cbm"], "not among the methods"),
        (["--seeds", "0"], "1 to 100 seeds"),
        (["--teacher", "click"], "Did you mean 'clicks'"),
        (["--out", "concepts.csv"], "Choose a new folder"),
        (["--methods", "cbm"], "No method could run"),
    ],
)
def test_a_mistake_stops_the_comparison_before_any_fit(bird_folder, command, fits, extra, words):
    status, _, error = command(*COMMAND, *extra)
    assert status == 2 and words in error and not fits and not Path("table").exists()


def test_names_stay_text_in_every_format(tmp_path):
    name = "=cmd|$\\oops{$ & <b>_x_"
    Comparison(
        [ComparisonRow(name, [dict.fromkeys(COMPARED_METRICS, 1.0)]), ComparisonRow("@other", needs="a\nb")], 1
    ).save(tmp_path)
    with (tmp_path / "comparison.csv").open() as file:
        assert [row["method"] for row in csv.DictReader(file)] == [f"'{name}", "'@other"]
    assert r"| =cmd\|\$\\oops{\$ \& \<b\>\_x\_ |" in (tmp_path / "comparison.md").read_text()
    assert r"\$\textbackslash{}oops\{\$ \& \textless{}b" in (tmp_path / "comparison.tex").read_text()


def test_a_stored_fit_is_plain_versioned_json(small):
    cx.compare(small, "black-box", **QUICK)
    (path,) = Path("table/fits").iterdir()
    stored = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert (stored["concept_xai_fit"], stored["settings"]["seed"], stored["figures"]["pointing"]) == (3, 0, None)


def test_each_row_is_tested_against_the_first_photo_by_photo(small):
    settings = {"backbone": "tiny-birds", "epochs": 2, "options": {"refit": False}}
    first, second = cx.compare(small, "black-box,lcbm", seeds=1, trials=1, **settings).records()
    test, right = small.split("test"), []
    for method in ("black-box", "lcbm"):
        found = cx.fit(small, method, **settings).explain([sample.path for sample in test])
        right.append(found.predictions == small.class_indices(test))
    wins, apart = int((right[1] & ~right[0]).sum()), int((right[1] ^ right[0]).sum())
    assert (first["versus"], first["accuracy_p"], second["versus"], second["pointing_p"]) == (
        "",
        None,
        "black-box",
        None,
    )
    assert second["accuracy_p"] == pytest.approx(binomtest(wins, apart).pvalue)
    assert second["accuracy_difference"] == pytest.approx(second["accuracy"] - first["accuracy"])


def test_a_panel_and_columns_that_nothing_was_measured_for_are_left_out(small):
    table = cx.compare(small, "black-box", seeds=1, trials=1, backbone="tiny-birds")
    assert len(table.plot().axes) == 1 and not any(text in table.html() for text in ("Swapped", ">not measured", "n/a"))


@pytest.mark.parametrize("version", [1, 2])
def test_the_fits_of_an_earlier_format_are_reused(tmp_path, monkeypatch, fits, version):
    stored = Path(__file__).parent / "stored/comparison-2"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    for path in Path(shutil.copytree(stored / "fits", "table/fits")).iterdir():
        if version == 1:  # which is format 2 without the outcomes
            fit = json.loads(path.read_text())
            path.write_text(json.dumps({"concept_xai_fit": 1, "settings": fit["settings"], "figures": fit["figures"]}))
    comparison = compare_squares(tmp_path / "cache")
    with (stored / "comparison.csv").open(encoding="utf-8") as file:
        expected = list(csv.DictReader(file))
    columns = ["accuracy", "pointing", "swapped", "tuned", *(["accuracy_p"] if version == 2 else [])]
    assert not fits and ("photo by photo" in comparison.markdown()) == (version == 2)
    for row, before in zip(table().values(), expected, strict=True):
        assert [row[name] for name in columns] == [before[name] for name in columns]
