"""Generated birds and models trained on them, shared by all tests."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import concept_xai as cx
from concept_xai.auditing import class_checks
from concept_xai.cli.parser import main
from concept_xai.core.sparse_head import ElasticNet, fit_sparse_head
from concept_xai.datasets.leaves_and_cells import cells_folder, leaves_folder
from concept_xai.datasets.synthetic_dataset import example_birds, write_birds
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.tiny_clip import tiny_clip

gc.set_threshold(100_000)  # each full collection searches all that torch and transformers have made
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


# Slow cases that have a sibling in the usual suite. `pytest --thorough` runs them too.
THOROUGH = {
    "test_the_contract[concept-transformer]",
    "test_the_contract[pcbm-h]",
    "test_each_teacher_makes_it_point_far_better_than_alpha_0[clicks]",
    "test_any_teacher_gives_spatial_labels[clicks]",
    "test_any_teacher_gives_spatial_labels[annotations]",
    "test_clip_can_teach_from_the_names_alone[vlg-cbm]",
    "test_a_model_that_cannot_be_downloaded[extra1]",
    "test_a_model_that_cannot_be_downloaded[extra2]",
    "test_a_run_outlives_the_folder_of_its_backbone[timm resnet]",
    "test_the_focused_model_points_with_any_teacher[annotations]",
    "test_an_explanations_type_and_gradients_do_not_matter[double]",
    "test_every_stored_run_exports",
    "test_every_kind_of_backbone_exports",
}


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow cases that have a sibling")
    parser.addoption("--rehearse-gpu", action="store_true", help="run the tests that need a GPU on the CPU")


def pytest_runtest_setup(item):
    if THOROUGH & {item.name, item.originalname} and not item.config.getoption("--thorough"):
        pytest.skip("slow; run it with --thorough")


@pytest.fixture
def brief_heads(monkeypatch):
    """For tests that ask whether two fits are equal, and not whether they are good."""
    solve = ElasticNet.solve
    monkeypatch.setattr(ElasticNet, "solve", lambda self, penalty, start, **_: solve(self, penalty, start, steps=50))


@pytest.fixture
def brief_audits(monkeypatch):
    """For tests that do not judge `accuracy_at_5`, whose sparse heads take half of a small audit's time."""
    monkeypatch.setattr(class_checks, "fit_sparse_head", lambda *given, **_: fit_sparse_head(*given, penalty=0.1))


@pytest.fixture(autouse=True)
def _restore_registry():
    """Forget the methods that a test registers."""
    before = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(before)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep out of the user's cache, unless one is named."""
    os.environ.setdefault("CONCEPT_XAI_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def released():
    """The methods that have a stored run. A new method joins the tests without being named in any."""
    return {path.stem for path in Path(__file__).parent.glob("stored/format-*/*.json")}


@pytest.fixture(scope="session")
def birds():
    return example_birds()


@pytest.fixture(scope="session")
def photos(birds):
    return [sample.path for sample in birds.split("test")[:6]]


def _briefly(method, birds, **options):
    return cx.fit(birds, method, backbone="tiny-birds", epochs=3, options={"refit": False, **options})


@pytest.fixture(scope="session", params=list(METHODS))
def model(request, birds):
    """Every method, trained briefly on the generated birds."""
    return _briefly(request.param, birds, clip_model=tiny_clip())


@pytest.fixture(scope="session")
def focused(birds):
    return _briefly("focused", birds)


@pytest.fixture(scope="session")
def leaf_model():
    tables = {name: leaves_folder() / f"{name}.csv" for name in ("concepts", "clicks", "labels")}
    data = cx.load_data(leaves_folder() / "images", **tables)
    return cx.fit(data, backbone="tiny-birds", options={"weight_decay": 0.1})


@pytest.fixture(scope="session")
def cells():
    return cx.load_data(cells_folder() / "images", labels=cells_folder() / "attributes.csv")


@pytest.fixture(scope="session")
def cell_model(cells):
    return cx.fit(cells, backbone="tiny-birds", options={"validation": 0})


@pytest.fixture(scope="session")
def _small_birds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_birds(folder, train=3, test=1, clicked=6)
    return folder


@pytest.fixture
def bird_folder(_small_birds, tmp_path, monkeypatch):
    """A copy of a very small set of generated birds, as the current folder, for a test to change."""
    folder = Path(shutil.copytree(_small_birds, tmp_path / "birds"))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def small(bird_folder):
    return cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv")


@pytest.fixture
def leaves(tmp_path, monkeypatch):
    """Generated leaves without marks, with an empty current folder."""
    monkeypatch.chdir(tmp_path)
    return cx.load_data(leaves_folder() / "images", concepts=leaves_folder() / "concepts.csv")


@pytest.fixture
def command(capsys):
    """Run the command line, and return its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
