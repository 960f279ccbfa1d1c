"""Runs are never lost, and never load wrong."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import concept_xai as cx
from concept_xai.methods.registry import METHODS
from concept_xai.training import runs
from concept_xai.training.migration import migrate_run

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def run(focused, tmp_path):
    focused.save(tmp_path / "run")
    return tmp_path / "run"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_digest(folder):
    """The digest by which an audit knows a run, from the file itself."""
    weights = sorted(load_file(folder / "model.safetensors").items())
    head = [weight for name, weight in weights if not name.startswith(("backbone.network.", "familiar."))]
    return hashlib.sha256(b"".join(weight.float().numpy().tobytes() for weight in head)).hexdigest()


def test_every_released_method_is_still_built_in(released):
    assert released and released <= set(METHODS)


@pytest.mark.parametrize("name", sorted(f"{path.parent.name}/{path.stem}" for path in STORED.glob("format-*/*.json")))
def test_a_stored_run_still_gives_what_it_gave_and_does_so_when_saved_again(name, tmp_path):
    """The stored runs are never regenerated: they stand for those that users have."""
    (expected,) = json.loads((STORED / f"{name}.json").read_text())
    model = cx.load(STORED / name)
    (record,) = model.explain(STORED / "bird.png").records()
    model.save(tmp_path / "again")
    again = cx.load(tmp_path / "again")
    assert again.explain(STORED / "bird.png").records() == [record]
    assert (again.options, again.provenance) == (model.options, model.provenance)
    assert runs.run_digest(again) == runs.run_digest(model) == stored_digest(STORED / name)
    assert record["prediction"] == expected["prediction"]
    assert record["logit"] == pytest.approx(expected["logit"], abs=1e-3)
    for now, then in zip(*(sorted(r["concepts"], key=lambda c: c["name"]) for r in (record, expected)), strict=True):
        assert now.pop("peak") == pytest.approx(then.pop("peak"), abs=3)
        assert len(now.pop("regions")) == len(then.pop("regions", []))
        assert now == pytest.approx(then, abs=1e-3)


def stored_files(name):
    return json.loads((STORED / name / "config.json").read_text()), load_file(STORED / name / "model.safetensors")


def test_migration_gives_an_older_run_the_options_that_it_was_trained_with():
    first, gated, black_box = map(
        cx.load, (STORED / n for n in ("format-1/focused", "format-5/focused", "format-2/black-box"))
    )
    assert (first.options.sight_weight, first.options.sharpness, first.options.absent_slope) == (0, 1, 1)
    assert (gated.options.sight_weight, gated.options.sharpness, gated.options.absent_slope) == (3, 2, 1)
    assert black_box.options.solver == "loop"
    assert first.provenance.precision == first.options.backbone_precision == "fp32"


def test_migration_leaves_its_arguments_and_a_new_run_alone(run):
    config, weights = stored_files("format-1/focused")
    assert migrate_run(config, weights)[0] != config == stored_files("format-1/focused")[0]
    config, weights = stored_files(run)
    assert migrate_run(config, weights)[0] == config


def test_an_older_run_of_a_subclass_of_focused_opens(tmp_path):
    @cx.register
    class Mine(METHODS["focused"]):
        method = "mine"

        def __init__(self, backbone, classes, concepts, options):
            super().__init__(backbone, classes, concepts, options)

    original = STORED / "format-4-gates/focused"
    config, _ = stored_files(original)
    config["method"] |= {"name": "mine", "class": "mine:Mine"}
    copy = shutil.copytree(original, tmp_path / "run")
    (copy / "config.json").write_text(json.dumps(config))
    mine, focused = (cx.load(folder).explain(STORED / "bird.png") for folder in (copy, original))
    assert torch.equal(mine.logits, focused.logits)


def test_without_shared_maps_findings_and_values_still_had_one_in_common():
    for name in ("format-5-findings/focused", "format-5-attributes/focused"):
        config, weights = stored_files(name)
        config["method"]["options"]["share_maps"] = False
        maps = migrate_run(config, weights)[0]["method"]["layout"]["maps"]
        assert len(set(maps)) == len(weights["focus.where.weight"]) < len(maps)


def test_a_run_is_two_files_without_paths(run):
    assert sorted(os.listdir(run)) == ["config.json", "model.safetensors"]
    assert os.environ["CONCEPT_XAI_CACHE"] not in (run / "config.json").read_text()


def test_overwriting_needs_consent_and_keeps_the_users_files(focused, run):
    (run / "notes.txt").write_text("mine")
    before = contents(run)
    with pytest.raises(cx.InputError, match="--overwrite"):
        focused.save(run)
    focused.save(run, overwrite=True)
    assert contents(run) == before and os.listdir(run.parent) == ["run"]


def test_a_folder_that_is_no_run_is_never_replaced(focused, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(cx.InputError, match="not a run"):
        focused.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {Path("config.json"): b"{}"}


@pytest.mark.parametrize("notes", [10, 20_000], ids=["at the weights", "at the user's file"])
def test_a_full_disk_leaves_the_earlier_run(focused, run, notes):
    """A limit on the size of files makes the real writes fail half way."""
    resource = pytest.importorskip("resource")
    (run / "notes.txt").write_bytes(bytes(notes))
    before, limits = contents(run.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(cx.InputError, match=r"File too large.*unchanged") as caught:
            focused.save(run, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(run.parent) == before and os.listdir(run.parent) == ["run"] and ".partial" not in str(caught.value)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux to list mapped files")
def test_a_loaded_run_holds_on_to_no_file(run):
    model = cx.load(run)
    assert model.familiar is not None and str(run) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_off_run_is_refused(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:-100])
    with pytest.raises(cx.InputError, match="damaged"):
        cx.load(run)


@pytest.mark.parametrize("key", ["concept_xai_format", "version"])
def test_a_newer_run_is_refused(run, key):
    (run / "config.json").write_text(re.sub(rf'"{key}": \d+', f'"{key}": 99', (run / "config.json").read_text()))
    with pytest.raises(cx.InputError, match="newer"):
        cx.load(run)


def test_ones_own_module_must_come_again_and_be_the_same(small):
    def module(activation):
        return nn.Sequential(nn.Conv2d(3, 8, 16, 16), activation)

    model = cx.fit(small, backbone=module(nn.ReLU()), image_size=64, epochs=1)
    model.save("run")
    photo = small.samples[0].path
    assert torch.equal(cx.load("run", backbone=module(nn.ReLU())).explain(photo).maps, model.explain(photo).maps)
    for given, message in [
        (None, "backbone=module"),
        (module(nn.Tanh()), "does not compute"),
        (nn.ReLU(), "another module"),
    ]:
        with pytest.raises(cx.InputError, match=message):
            cx.load("run", backbone=given)
