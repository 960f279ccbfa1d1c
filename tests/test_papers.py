"""The scoreboard is complete and true to the stored results, and the real scales store, share and resume their work."""

import csv
import json
import re
import shutil
import tomllib
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from fixtures.mock_datasets import write_mock_datasets
from fixtures.mock_server import MockServer

import concept_xai as cx
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.dataset import Dataset, Sample
from concept_xai.data.geometry import View
from concept_xai.data.supervision import with_concepts
from concept_xai.language import judging
from concept_xai.methods.black_box import BlackBox
from concept_xai.metrics.bootstrap import paired_test
from concept_xai.papers import configs
from concept_xai.papers.command import regenerate
from concept_xai.papers.context import (
    ExperimentContext,
    FitConfig,
    check_agreement,
    mean_over_photos,
    options_in_effect,
)
from concept_xai.papers.datasets import DATASETS, MissingDataError, generated_birds, load_set, subsample
from concept_xai.papers.drawing import Tile, plain, tile_figure
from concept_xai.papers.experiments import Experiment, add_rows
from concept_xai.papers.items import find_item, items_of
from concept_xai.papers.results import ClaimCheck, Result, read_result, stored_results
from concept_xai.papers.scales import Scale, current_scale
from concept_xai.papers.scoreboard import (
    failure_reason,
    latex_document,
    paper_page,
    results_for,
    scoreboard,
    short_title,
)
from concept_xai.papers.tables import result_markdown
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.planning import plan_fit
from concept_xai.utils.cache import cache_folder

ROOT = Path(__file__).parents[1]
PAPERS = ROOT.parent / "shared/papers"
EVERYTHING = {
    "lcbm": {*(f"Table {n}" for n in range(1, 14)), *(f"Figure {n}" for n in range(1, 26))},
    "bi_ice": {*(f"Table A-{n}" for n in range(1, 13)), *(f"Figure A-{n}" for n in range(1, 23))}
    | {"CPGP", "Section D.1", "Section D.3", "Section E.2"},
}


@pytest.fixture(autouse=True)
def _in_the_clone(monkeypatch):
    monkeypatch.chdir(ROOT)


def names_in(paper):
    return [name for item in items_of(paper) for name in item.title.split(", ") if not name.startswith("Steps")]


@pytest.mark.parametrize("paper", EVERYTHING)
def test_every_table_and_figure_is_on_its_papers_page_once(paper):
    assert sorted(names_in(paper)) == sorted(EVERYTHING[paper])
    assert all(name in find_item(name).title.split(", ") for name in EVERYTHING[paper])
    page = paper_page(paper, ROOT)
    assert re.findall("^## (.+)", page, re.MULTILINE) == [short_title(item) for item in items_of(paper)]
    assert page == (ROOT / f"figures/{paper}.md").read_text(encoding="utf-8")
    assert all((ROOT / "figures" / link).is_file() for link in re.findall(r"\]\(([^)#]+)", page))


@pytest.mark.skipif(not PAPERS.is_dir(), reason="the papers are not here")
@pytest.mark.parametrize(("paper", "file"), [("lcbm", "lcbm.txt"), ("bi_ice", "bi-ice-supplement.txt")])
def test_the_list_and_the_numbers_are_the_papers(paper, file):
    text = (PAPERS / file).read_text(encoding="utf-8")
    named = set(re.findall(r"(?:Table|Figure) " + ("A-" if paper == "bi_ice" else "") + r"\d+", text))
    assert named == {name for name in EVERYTHING[paper] if name.startswith(("Table", "Figure"))}
    for item in items_of(paper):
        for number in re.findall(r"\d+\.\d+", f"{item.number} {item.paper}"):
            assert number in text or f"{float(number) / 100:.4g}" in text, item.title  # some shares are in percent


def test_every_experiment_and_stored_result_is_on_the_pages():
    items = [item for item in items_of() if not item.in_study]
    assert set(ROOT.glob("nbs/paper_*/[a-z]*.ipynb")) == {ROOT / item.notebook for item in items}
    assert {item.in_study for item in items_of() if item.claim and not results_for(item, ROOT)} == {True}
    assert scoreboard(ROOT) == (ROOT / "figures/scoreboard.md").read_text(encoding="utf-8")
    pages = paper_page("lcbm", ROOT) + paper_page("bi_ice", ROOT)
    for file in (ROOT / "results").rglob("*.json"):
        result = read_result(file)
        assert f"({result.stem()}.md)" in pages
        assert (ROOT / f"figures/{result.stem()}.md").read_text(encoding="utf-8") == result_markdown(result)
        assert result.seeds and result.hardware and result.versions["torch"] and file.stat().st_size < 60_000
        assert not re.search(r'"(/|[A-Z]:\\)', file.read_text(encoding="utf-8"))  # nobody's paths


def test_the_latex_file_includes_every_table_and_figure_and_they_stay_small():
    included = re.findall(r"^\\(results|plot)\{(.+?)\}", latex_document(ROOT), re.MULTILINE)
    files = [path for paper in EVERYTHING for path in (ROOT / "figures" / paper).iterdir()]
    wanted = {ROOT / f"figures/{name}.{'tex' if command == 'results' else 'pdf'}" for command, name in included}
    assert wanted == {path for path in files if path.suffix in (".tex", ".pdf")}
    assert all(path.with_suffix(".csv" if path.suffix == ".tex" else ".png") in files for path in wanted)
    tracked = (path for path in (ROOT / "figures").rglob("*") if not {"photos", "own", "all.pdf"} & set(path.parts))
    assert sum(path.stat().st_size for path in tracked) < 25e6


def test_a_verdict_between_rows_agrees_with_the_paired_test_on_single_photos():
    photos = [Sample(str(n), Path(), "", digest=str(n)) for n in range(600)]
    rng, verdicts = torch.Generator().manual_seed(0), Counter()
    for lead in (0, 0.1, -0.1) * 10:
        first, second = (torch.rand(600, generator=rng) < chance for chance in (0.8 + lead, 0.8))
        rows = {
            name: mean_over_photos("accuracy", photos, [100 * right]) for name, right in (("a", first), ("b", second))
        }
        check = Result(notebook="n", scale="sample", data="d", about="", seeds=[0], rows=rows).leads("a", "accuracy")
        low, high = map(float, re.search(r"between (\S+) and (\S+)\)", check.text).groups())
        exact = paired_test(first, second, torch.ones(600), torch.arange(600))
        assert (low, high) == pytest.approx((exact.low, exact.high), abs=1.6)
        verdicts[lead, check.held] += 1
    assert min(verdicts[0, None], verdicts[0.1, True], verdicts[-0.1, False]) >= 8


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
    for file in ROOT.glob("nbs/*/items.toml"):
        (tmp_path / file.parent.relative_to(ROOT)).mkdir()
        shutil.copy(file, tmp_path / file.relative_to(ROOT))
    shutil.copytree(mock_data / "cub", tmp_path / "samples/cub50")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def measure(context):
    config = FitConfig("probe", "focused", "tiny-birds", {"epochs": 1, "refit": False, "clip_model": str(Path.cwd())})
    context.pictures["photo"] = tile_figure([[Tile(plain(photo.path)) for photo in context.photos(*[""] * 6)]])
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
    assert str(clone) not in json.dumps(result.fits) and "**Failed** on cub50-attributes" in scoreboard(clone)
    assert [path.parts[-3] for path in clone.glob("figures/**/*.p??")] == ["photos", "photos"]
    assert "/figures/photos/" in (ROOT / ".gitignore").read_text().split()

    assert experiment.run(measure, judge).results[0].rows == result.rows
    assert caplog.text.count("Fitting probe") == 2  # a second run finds the models of the first

    file = clone / "figures/lcbm/table_07.sample.cub50-attributes.md"
    table = file.read_text()
    shutil.rmtree(clone / "figures")
    shutil.rmtree(clone / "samples")
    replace(experiment, scale=Scale()).run(measure, judge)
    assert file.read_text() == table and table.startswith("Sample scale: 20 species of cub50")
    with pytest.raises(cx.InputError, match="judged by other checks"):
        replace(experiment, scale=Scale()).run(measure, lambda _: [ClaimCheck(True, "flattering")])


def test_a_row_of_ones_own_joins_a_stored_table_and_changes_no_tracked_file(clone, caplog):
    experiment = Experiment("lcbm/table_07", [], ["cub50-attributes"], [], 1, Scale("sample", clone / "samples"))
    (stored,) = experiment.run(accuracies, lambda result: [result.leads("longer", "accuracy")]).results
    before = {path: path.read_bytes() for folder in ("results", "figures") for path in (clone / folder).rglob("*.*")}
    caplog.clear()
    file, mine = "results/sample/lcbm/table_07.cub50-attributes.json", FitConfig("Mine", "black-box", "tiny-birds")
    shown = add_rows(file, mine, data="samples")
    (result,) = shown.results
    assert "Fitting probe" not in caplog.text and result.checks == stored.checks
    assert list(result.rows) == ["probe", "longer", "Mine"] and "\n| Mine | " in shown.files[0].read_text()
    assert all(path.read_bytes() == content for path, content in before.items())
    assert shown.files[0].is_relative_to(clone / "figures/own")
    assert "/figures/own/" in (ROOT / ".gitignore").read_text().split()
    with pytest.raises(cx.InputError, match="name of its own"):
        add_rows(file, replace(mine, name="probe"), data="samples")


def test_a_result_of_an_earlier_release_keeps_its_checks(clone):
    (clone / "results/sample/lcbm").mkdir(parents=True)
    shutil.copy(ROOT / "tests/stored/result-1.json", clone / "results/sample/lcbm/table_07.cub50.json")
    (table,) = Experiment("lcbm/table_07", [], [], [], scale=Scale()).run(measure, judge).files
    assert "**Held.** Accuracy: 69.4 for LCBM" in table.read_text() and "compare means" in table.read_text()


OTHER_VALUES = {
    "watch": "loss",
    "optimiser": "sgd",
    "schedule": "constant",
    "direction": "reverse",
    "sum_over": "kept",
    "clip_size": 16,
}


@pytest.mark.parametrize(
    ("method", "teacher", "options"),
    [
        ("lcbm", "clip", {"alpha": 0}),
        ("lf-cbm", "clip", {"cutoff": -1, "least_similarity": -1, "steps": 5}),
        ("labo", None, {"chosen": 0}),
        ("vlg-cbm", "clip", {"crops": 0}),
        ("bi-ice", None, {"supervision": "none", "global_concepts": 0, "width": 8}),
        ("concept-transformer", "annotations", {"supervision": "spatial", "width": 8}),
    ],
)
def test_an_option_that_a_result_does_not_list_changes_no_weight(method, teacher, options):
    data = subsample(generated_birds().with_classes(generated_birds().classes[:3]), 6, 1)
    options = options | {"epochs": 1, "validation": 0, "clip_model": str(tiny_clip())}
    chosen = {"method": method, "teacher": teacher, "backbone": "tiny-birds", "view": "centre"}
    plan = plan_fit(data, options=options, **chosen)
    idle = {name: value for name, value in asdict(plan.options).items() if name not in options_in_effect(plan)}
    others = {name: value for name, value in OTHER_VALUES.items() if name in idle}
    for name, value in idle.items():
        if name not in (*others, "compile_backbone", "record") and not isinstance(value, str):
            others[name] = not value if isinstance(value, bool) else value / 2 if 0 < value < 1 else value + 1
    first, second = (cx.fit(data, options=each, **chosen).trained_weights() for each in (options, options | others))
    assert len(others) > 8 and all(torch.equal(first[name], second[name]) for name in first)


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


def test_each_claim_that_fails_says_why_and_no_reason_is_left_over():
    results = [result for item in items_of() for result in results_for(item, ROOT)]
    failed = [result for result in results if result.verdict == "failed" and result.scale == "sample"]
    reasons = tomllib.loads((ROOT / "results/reasons.toml").read_text(encoding="utf-8"))
    explained = {(notebook, data) for notebook in reasons for names in reasons[notebook] for data in names.split()}
    assert explained == {(result.notebook, result.data) for result in failed}
    assert all(failure_reason(result, ROOT) in paper_page("lcbm", ROOT) for result in failed[:1])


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


def test_a_changed_network_or_unknown_code_never_meets_an_earlier_model(tmp_path):
    def key(method="black-box"):
        context = ExperimentContext(Scale(), generated_birds(), name="birds")
        return context.key(FitConfig("probe", method, str(tmp_path)), 0)

    first = key()
    assert key() == first
    (tmp_path / "model.safetensors").write_text("other weights")
    assert key() != first
    cell = "class Mine(BlackBox):\n    method = 'mine'\n    def lr_scale(self, name): return 2"
    exec(cell, scope := {"__name__": "__main__", "BlackBox": BlackBox})
    assert key(scope["Mine"]) != key(scope["Mine"])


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
    for name, value in (("SCALE", "paper"), ("DATA", mock_data), ("SETS", data)):
        monkeypatch.setenv(f"CONCEPT_XAI_{name}", str(value))
    regenerate(item)
    table = (mock_data / f"rehearsal/figures/{find_item(item).experiment}.mock.{data}.md").read_text()
    assert table.startswith("Rehearsal on mock data") and table.count("\n| ") >= 4 and "not measured" not in table
    assert not list(mock_data.rglob("results"))
