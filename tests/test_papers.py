"""The scoreboard is complete and true to the stored results, and the real scales store, share and resume their work."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fixtures.mock_datasets import write_mock_datasets

import concept_xai as cx
from concept_xai.papers import configs
from concept_xai.papers.context import ExperimentContext, FitConfig
from concept_xai.papers.datasets import DATASETS, MissingDataError, generated_birds, load_set
from concept_xai.papers.experiments import Experiment
from concept_xai.papers.results import ClaimCheck, read_result, result_markdown, stored_results
from concept_xai.papers.scales import Scale
from concept_xai.papers.scoreboard import EXPERIMENTS, ITEMS, find_item, regenerate, scoreboard

ROOT = Path(__file__).parents[1]
PAPERS = ROOT.parent / "shared/papers"
EVERYTHING = {
    "LCBM": {*(f"Table {n}" for n in range(1, 14)), *(f"Figure {n}" for n in range(1, 26))},
    "Bi-ICE": {*(f"Table A-{n}" for n in range(1, 13)), *(f"Figure A-{n}" for n in range(1, 23))}
    | {"CPGP", "Section D.1", "Section D.3", "Section E.2"},
}


@pytest.mark.parametrize("paper", EVERYTHING)
def test_every_table_and_figure_is_on_the_scoreboard_once(paper):
    (section,) = (part for part in scoreboard(ROOT).split("\n## ") if part.startswith(paper))
    links = re.findall(r"^\| \[(.+?)\]\(\.\./(.+?)\)", section, re.MULTILINE)
    assert sorted(name for names, _ in links for name in names.split(", ")) == sorted(EVERYTHING[paper])
    assert all((ROOT / notebook).is_file() for _, notebook in links)
    assert all(name in find_item(f"{paper} {name}").title.split(", ") for name in EVERYTHING[paper])


@pytest.mark.skipif(not PAPERS.is_dir(), reason="the papers are not here")
@pytest.mark.parametrize(("paper", "file"), [("LCBM", "lcbm.txt"), ("Bi-ICE", "bi-ice-supplement.txt")])
def test_the_list_and_the_numbers_are_the_papers(paper, file):
    text = (PAPERS / file).read_text(encoding="utf-8")
    named = set(re.findall(r"(?:Table|Figure) " + ("A-" if paper == "Bi-ICE" else "") + r"\d+", text))
    assert named == {name for name in EVERYTHING[paper] if name.startswith(("Table", "Figure"))}
    for item in ITEMS[paper]:
        assert all(number in text for number in re.findall(r"\d+\.\d+", item.number)), item.title


def test_every_experiment_and_stored_result_is_on_the_scoreboard():
    notebooks = {
        f"{folder}/{path.stem}"
        for folder in ("lcbm", "bi_ice")
        for path in (ROOT / f"nbs/paper_{folder}").glob("[a-z]*.ipynb")
    }
    files = list((ROOT / "results").rglob("*.json"))
    assert notebooks == set(EXPERIMENTS) and files
    page = scoreboard(ROOT)
    for file in files:
        result = read_result(file)
        table = f"{result.notebook}.{result.scale}.{result.data}.md"
        assert f"({table})" in page
        assert (ROOT / "figures" / table).read_text(encoding="utf-8") == result_markdown(result)
        assert result.seeds and result.hardware and result.versions["torch"] and file.stat().st_size < 40_000
        assert not re.search(r'"(/|[A-Z]:\\)', file.read_text(encoding="utf-8"))  # nobody's paths


def test_a_result_of_format_1_opens_and_a_newer_or_damaged_one_is_refused(tmp_path):
    file = ROOT / "tests/stored/result-1.json"
    result = read_result(file)
    assert result.verdict == "held" and result.mean("black box", "accuracy") == pytest.approx(70.7, abs=0.05)
    for text, words in (
        (file.read_text().replace('result": 1', 'result": 2'), "newer"),
        (file.read_text()[:99], "damaged"),
    ):
        (tmp_path / "other.json").write_text(text)
        with pytest.raises(cx.InputError, match=words):
            read_result(tmp_path / "other.json")


@pytest.fixture(scope="module")
def mock_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    write_mock_datasets(folder)
    return folder


@pytest.fixture
def clone(mock_data, tmp_path, monkeypatch):
    """An empty clone, with the mock birds posing as a real sample."""
    (tmp_path / "nbs/papers").mkdir(parents=True)
    shutil.copytree(mock_data / "cub", tmp_path / "samples/cub50")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def measure(context):
    config = FitConfig("probe", "focused", "tiny-birds", {"epochs": 1, "refit": False, "clip_model": str(Path.cwd())})
    context.pictures[""] = cx.plot_maps(context.explain(config, context.photos("")))
    return {"probe": context.accuracy(config)}


def judge(result):
    return [result.exceeds("probe", "accuracy", 100)]


def test_a_sample_is_stored_and_drawn_again_without_its_data_or_photos(clone, caplog):
    experiment = Experiment("lcbm/table_07", [], ["cub50", "cars20"], [], 2, Scale("sample", clone / "samples"))
    experiment.run(measure, judge)
    assert re.search("no .*cars20. Get Stanford Cars from .* cx.cut_sample", caplog.text)
    assert caplog.text.count("Fitting probe") == 2
    (result,) = stored_results(clone, "lcbm/table_07")
    assert (result.seeds, result.verdict, result.fits["probe"]["options"]["epochs"]) == ([0, 1], "failed", 1)
    assert str(clone) not in json.dumps(result.fits) and "**failed**" in scoreboard(clone)
    assert [path.parts[-3] for path in clone.glob("figures/**/*.jpg")] == ["photos"]
    assert "/figures/photos/" in (ROOT / ".gitignore").read_text().split()

    assert experiment.run(measure, judge).results[0].rows == result.rows
    assert caplog.text.count("Fitting probe") == 2  # a second run finds the models of the first

    file = clone / "figures/lcbm/table_07.sample.cub50.md"
    table = file.read_text()
    shutil.rmtree(clone / "figures")
    shutil.rmtree(clone / "samples")
    replace(experiment, scale=Scale()).run(measure, judge)
    assert file.read_text() == table and table.startswith("**Sample scale: cub50")
    with pytest.raises(cx.InputError, match="judged by other checks"):
        replace(experiment, scale=Scale()).run(measure, lambda _: [ClaimCheck(True, "flattering")])


def test_missing_data_is_named_with_where_to_get_and_put_it(clone):
    with pytest.raises(MissingDataError, match=f"Get CUB-200-2011 from https://.* {clone / 'cub'} holds CUB_200_2011/"):
        Experiment("lcbm/table_07", [], [], ["cub"], scale=Scale("paper", clone)).run(measure)
    shutil.copytree(clone / "samples/cub50", clone / "cub")
    with pytest.raises(MissingDataError, match="11,788 photos, but only 18"):
        Experiment("lcbm/table_07", [], [], ["cub"], scale=Scale("paper", clone)).run(measure)
    (clone / "samples/cub50/concepts.csv").unlink()
    with pytest.raises(MissingDataError, match="concept-xai concepts"):
        load_set("cub50", clone / "samples")


def test_other_data_or_options_never_meet_an_earlier_model():
    birds = generated_birds()
    first, *rest = birds.samples
    probe = FitConfig("probe", "focused", "tiny-birds", {"epochs": 1, "refit": False})

    def key(data=birds, config=probe, seed=0):
        return json.dumps(ExperimentContext(Scale(), data, name="birds").key(config, seed))

    others = [
        key(data=replace(birds, samples=(replace(first, split="train"), *rest))),
        key(data=replace(birds, samples=(replace(first, labels={}), *rest))),
        key(seed=1),
        key(config=probe.with_options("probe", balance=True)),
        key(config=probe.with_options("probe", clip_model="another")),
        key(config=replace(probe, backbone="another")),
    ]
    assert key() == key(config=probe.with_options("renamed")) and key() not in others
    assert len(set(others)) == len(others)


def test_every_whole_data_set_loads_from_its_official_layout(mock_data):
    whole = [name for name, entry in DATASETS.items() if entry.photos]
    assert {*configs.LCBM_SETS["paper"], *configs.BIRD_SETS["paper"], *configs.SUPERCLASS_SETS["paper"]} < set(whole)
    for name in whole:
        data = load_set(name, mock_data)
        assert len(data.classes) > 1 and data.split("train") and data.split("test"), name
    assert sum(concept.part is None for concept in load_set("cub-cropped", mock_data).concepts) == 13
    assert load_set("pandas", mock_data).classes == ("n02645020 crane", "n02655020 crane")


@pytest.mark.parametrize(("item", "data"), [("LCBM Table 1", "stanford-cars"), ("Table A-10", "cifar100-super")])
def test_the_paper_scale_runs_on_mock_data_and_stores_no_result(mock_data, monkeypatch, item, data):
    """With small backbones. `make rehearsal` runs every experiment with the papers' own."""
    monkeypatch.setattr(configs, "_RESNET", "tiny-birds")
    monkeypatch.setitem(configs._VIT, "tiny", "tiny-birds")
    monkeypatch.chdir(ROOT)
    for name, value in (("SCALE", "paper"), ("DATA", mock_data), ("SETS", data)):
        monkeypatch.setenv(f"CONCEPT_XAI_{name}", str(value))
    regenerate(item)
    table = (mock_data / f"rehearsal/figures/{find_item(item).notebook}.mock.{data}.md").read_text()
    assert table.startswith("**Rehearsal on mock data") and table.count("\n| ") >= 4 and "not measured" not in table
    assert not list(mock_data.rglob("results"))
