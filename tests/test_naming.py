"""From images alone to a run with named concepts."""

import json
import shlex
from pathlib import Path

import pytest

import concept_xai as cx

FIT = ["fit", "images", "--backbone", "tiny-birds", "--epochs", "3", "--out", "run"]


@pytest.fixture
def fitted(bird_folder, command):
    status, output, _ = command(*FIT)
    assert status == 0
    return output


def test_fit_says_what_it_chose_and_how_to_go_on(fitted, command):
    assert "Method bi-ice" in fitted and "40 concepts, unsupervised" in fitted and "no place in the image" in fitted
    assert command(*shlex.split(fitted.splitlines()[-1])[1:], "--count", "3")[0] == 0
    page = Path("examples.html").read_text()
    assert (page.count("<article"), page.count("<img"), page.count("global, with no place")) == (40, 120, 20)
    assert "has no place" in command("explain", "run", "images/test")[1]


def test_names_are_saved_and_change_nothing_else(fitted, command):
    weights, before = Path("run/model.safetensors").read_bytes(), cx.load("run").concepts
    name = '<b onclick="x">a=b $\\x$ 翼'
    assert command("rename", "run", f"spatial 2={name}", " Global  1 = lark ")[0] == 0
    assert cx.load("run").concepts == [{"spatial 2": name, "global 1": "lark"}.get(old, old) for old in before]
    assert Path("run/model.safetensors").read_bytes() == weights
    assert command("examples", "run", "images/test", "--html", "a.html")[0] == 0
    assert command("explain", "run", "images/test", "--json", "a.json")[0] == 0
    assert "<b " not in Path("a.html").read_text() and "翼" in Path("a.html").read_text()
    peaks = {concept["name"]: concept["peak"] for concept in json.loads(Path("a.json").read_text())[0]["concepts"]}
    assert peaks[name] and peaks["lark"] is None
    assert cx.top_examples(cx.load("run"), "images/test", 1)._repr_jpeg_().startswith(b"\xff\xd8")
    assert command("rename", "run", f"{name}=lark", "lark=wing")[0] == 0 and cx.load("run").concepts[1] == "lark"


def test_a_bad_name_leaves_the_run_as_it_was(fitted, command):
    before = Path("run/config.json").read_bytes()
    for pairs, words in [
        (["spatial 1=a", "spatail 2=b"], "Did you mean 'spatial 2'"),
        (["spatial 1=Spatial 2"], "Two concepts"),
        (["spatial 1=a", "spatial 1=b"], "once"),
        (["spatial 1= "], "empty"),
        (["spatial", "1=a"], "in quotes"),
    ]:
        status, _, error = command("rename", "run", *pairs)
        assert status == 2 and words in error and Path("run/config.json").read_bytes() == before


def test_the_top_examples_are_the_highest_scores(fitted, birds):
    model, paths = cx.load("run"), [sample.path for sample in birds.split("test")[:70]]
    gallery, explanation = cx.top_examples(model, paths + paths[:5], count=3), model.explain(paths)
    for name, best in zip(model.concepts, explanation.scores.topk(3, dim=0).values.T, strict=True):
        assert [example.score for example in gallery.examples[name]] == pytest.approx(best.tolist(), abs=1e-3)
    assert gallery.unplaced == pytest.approx(sum(gallery.shares[f"global {n}"] for n in range(1, 21)), abs=1e-4)


def test_taught_concepts_keep_their_names(small):
    with pytest.raises(cx.InputError, match="taught under that name"):
        cx.fit(small, backbone="tiny-birds", epochs=1).rename({"red crown": "hat"})


def test_clicks_without_concepts_are_a_mistake_and_not_a_wish_for_discovery(bird_folder, command):
    status, _, error = command(*FIT, "--clicks", "clicks.csv")
    assert status == 2 and "--concepts" in error
