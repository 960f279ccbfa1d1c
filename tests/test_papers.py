"""The scoreboard is complete and true to the stored results, and the real scales store, share and resume their work."""

import csv
import json
import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from fixtures.mock_datasets import write_mock_datasets
from fixtures.mock_server import MockServer

import concept_xai as cx
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.dataset import Dataset
from concept_xai.data.geometry import View
from concept_xai.data.supervision import with_concepts
from concept_xai.language import judging
from concept_xai.papers import configs
from concept_xai.papers.context import ExperimentContext, FitConfig, check_agreement
from concept_xai.papers.datasets import DATASETS, MissingDataError, generated_birds, load_set
from concept_xai.papers.experiments import Experiment
from concept_xai.papers.results import ClaimCheck, read_result, result_markdown, stored_results
from concept_xai.papers.scales import Scale, current_scale
from concept_xai.papers.scoreboard import EXPERIMENTS, ITEMS, failure_reason, find_item, regenerate, scoreboard
from concept_xai.utils.cache import cache_folder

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
    experiment = Experiment(
        "lcbm/table_07", [], ["cub50-attributes", "cars20"], [], 2, Scale("sample", clone / "samples")
    )
    experiment.run(measure, judge)
    assert re.search("no .*cars20. It holds every tenth class of Stanford Cars", caplog.text)
    assert caplog.text.count("Fitting probe") == 2
    (result,) = stored_results(clone, "lcbm/table_07")
    assert (result.seeds, result.verdict, result.fits["probe"]["options"]["epochs"]) == ([0, 1], "failed", 1)
    assert str(clone) not in json.dumps(result.fits) and "**failed**" in scoreboard(clone)
    assert [path.parts[-3] for path in clone.glob("figures/**/*.jpg")] == ["photos"]
    assert "/figures/photos/" in (ROOT / ".gitignore").read_text().split()

    assert experiment.run(measure, judge).results[0].rows == result.rows
    assert caplog.text.count("Fitting probe") == 2  # a second run finds the models of the first

    file = clone / "figures/lcbm/table_07.sample.cub50-attributes.md"
    table = file.read_text()
    shutil.rmtree(clone / "figures")
    shutil.rmtree(clone / "samples")
    replace(experiment, scale=Scale()).run(measure, judge)
    assert file.read_text() == table and table.startswith("**Sample scale: 20 species of cub50")
    with pytest.raises(cx.InputError, match="judged by other checks"):
        replace(experiment, scale=Scale()).run(measure, lambda _: [ClaimCheck(True, "flattering")])


def test_missing_data_is_named_with_where_to_get_and_put_it(clone):
    with pytest.raises(MissingDataError, match=f"Get CUB-200-2011 from https://.* {clone / 'cub'} holds CUB_200_2011/"):
        Experiment("lcbm/table_07", [], [], ["cub"], scale=Scale("paper", clone)).run(measure)
    shutil.copytree(clone / "samples/cub50", clone / "cub")
    with pytest.raises(MissingDataError, match="11,788 photos, but only 18"):
        Experiment("lcbm/table_07", [], [], ["cub"], scale=Scale("paper", clone)).run(measure)


def probes(context):
    config = FitConfig("probe", "black-box", "tiny-birds", {"solver": "loop", "epochs": 1, "refit": False})
    return [config, config.with_options("longer", epochs=2)]


def accuracies(context):
    return {config.name: context.accuracy(config) for config in probes(context)}


@pytest.fixture
def run_probes(clone, monkeypatch):
    """Runs an experiment of two rows and two seeds, with the variables that `make figure` would set."""
    load_backbone("tiny-birds")
    shutil.copy(cache_folder() / "tiny-birds-1.safetensors", clone)
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(clone))

    def run(sets=("cub50-attributes",), rows=probes, **variables):
        variables |= {"SCALE": "sample", "DATA": "samples"}
        scale = current_scale({f"CONCEPT_XAI_{name}": value for name, value in variables.items()})
        return Experiment("lcbm/table_07", [], sets, [], 2, scale).run(accuracies, rows=rows)

    return run


def test_jobs_fit_their_own_seeds_and_rows_and_a_last_run_collects_them(clone, run_probes, caplog):
    run_probes(SEEDS="1", ROWS="longer")
    assert re.findall(r"Fitting (\w+) with seed (\d)", caplog.text) == [("longer", "1")]
    run_probes(ROWS="probe")
    run_probes(SEEDS="0")
    assert caplog.text.count("with seed") == 4 and not (clone / "results").exists()
    (result,) = run_probes().results
    assert caplog.text.count("with seed") == 4 and len(result.rows["longer"]["accuracy"]) == 2
    for variables, words in (({"ROWS": "LCBM"}, "from: probe, longer"), ({"SEEDS": "2"}, "from 0 to 1")):
        with pytest.raises(cx.InputError, match=words):
            run_probes(**variables)


def test_the_check_names_every_fault_and_the_time_and_trains_nothing(clone, run_probes, caplog):
    run_probes(CHECK="1")
    assert re.search(r"hours for reading the photos with tiny-birds\n.*hours in all", caplog.text)

    def faulty(context):
        probe, _ = probes(context)
        return [replace(probe, backbone=str(clone / "nowhere")), probe.with_options("odd", epochs=0)]

    with pytest.raises(MissingDataError, match=r"probe on .* no model folder.*\nodd on .* epochs.*\n.* no .*dogs20"):
        run_probes(["cub50-attributes", "dogs20"], faulty, CHECK="1")
    assert "with seed" not in caplog.text and not (clone / "results").exists()


@pytest.mark.parametrize("knows", [True, False])
def test_a_judge_must_agree_with_cubs_labels_before_a_table_relies_on_it(monkeypatch, knows):
    birds = generated_birds()
    monkeypatch.setitem(DATASETS, "cub50-attributes", DATASETS["birds"])
    shown = {judging._picture(photo, View()): photo for photo in birds.split("test")}

    def script(request):
        assert "bird" in request.prompt
        labels = shown[request.picture].labels
        keys = request.schema["required"][1:]
        return {"seen": ""} | {key: "no" if knows and not labels[key.partition(" ")[2]] else "yes" for key in keys}

    with MockServer(script) as server:
        scale = Scale("sample", Path(server.endpoint), judge=(server.endpoint, "mock"))
        if knows:
            assert "100% of 200 questions" in check_agreement(scale)
        else:
            context = ExperimentContext(scale, birds, name="birds")
            with pytest.raises(cx.InputError, match="50% of 200 questions"):
                context.metrics(FitConfig("probe", "cbm", "tiny-birds", {}, judged=True), "precision")


@pytest.mark.parametrize("file", sorted(ROOT.glob("concept_sets/*.csv")), ids=lambda file: file.stem)
def test_our_concept_sets_are_marked_as_model_written_and_tell_their_classes_apart(file):
    assert json.loads(file.with_suffix(".csv.source.json").read_text())["labels"] == "model-labelled"
    assert DATASETS[file.stem].concepts == file.stem
    with file.open() as table:
        classes = tuple(sorted({row.get("class") for row in csv.DictReader(table)} - {None}))
    data = with_concepts(Dataset(classes, ()), file)
    assert len(data.concepts) > 30 and all(concept.part for concept in data.concepts)
    assert bool(classes) == (not DATASETS[file.stem].photos)
    assert len({tuple(row) for row in data.class_table.tolist()}) == len(classes)


def test_each_claim_of_lcbm_that_fails_says_why_and_no_reason_is_left_over():
    results = [result for name in EXPERIMENTS if name.startswith("lcbm") for result in stored_results(ROOT, name)]
    failed = [result for result in results if result.verdict == "failed" and result.scale == "sample"]
    reasons = tomllib.loads((ROOT / "results/reasons.toml").read_text(encoding="utf-8"))
    explained = {(notebook, data) for notebook in reasons for names in reasons[notebook] for data in names.split()}
    assert explained == {(result.notebook, result.data) for result in failed}
    assert all(failure_reason(result, ROOT) in scoreboard(ROOT) for result in failed[:1])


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
