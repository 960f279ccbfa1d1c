"""Kills, full disks, rivals for the cache, runs from strangers, and no network."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import timm
import torch
import transformers
from fixtures.stopping import stopping
from huggingface_hub import constants
from PIL import Image

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone

FIT = ["fit", "images", "--concepts", "concepts.csv", "--clicks", "clicks.csv", "--backbone", "tiny-birds"]
FULL = OSError(28, "No space left on device")


def weights(run):
    return Path(run, "model.safetensors").read_bytes()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """One that holds only the tiny backbone."""
    load_backbone("tiny-birds")
    (folder := tmp_path / "cache").mkdir()
    shutil.copy(next(Path(os.environ["CONCEPT_XAI_CACHE"]).glob("tiny-birds-*.safetensors")), folder)
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(folder))
    return folder


def moments(action, folder, out):
    """Copies of `folder` as a kill would leave it, before each step of `action` that changes a name in it."""
    copies = []

    def watched(real):
        def step(*arguments, **more):
            copies.append(shutil.copytree(folder, out / str(len(copies))))
            return real(*arguments, **more)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, watched(getattr(os, name)))
        action()
    return copies


def test_a_kill_at_any_moment_of_saving_leaves_the_old_run_or_the_new(focused, small, tmp_path):
    focused.save("runs/run")
    Path("runs/run/notes.txt").write_text("mine")
    old, newer = weights("runs/run"), cx.fit(small, "black-box", backbone="tiny-birds", epochs=1)
    copies = moments(lambda: newer.save("runs/run", overwrite=True), "runs", tmp_path / "moments")
    assert any(not (copy / "run").exists() for copy in copies)  # the instant between two renames
    assert {cx.load(copy / "run").method for copy in copies} == {"focused", "black-box"}
    assert {weights(copy / "run") for copy in copies} == {old, weights("runs/run")}
    assert all((copy / "run/notes.txt").read_text() == "mine" for copy in copies)
    shutil.rmtree(copies[-2] / "run")  # a run that its owner deletes stays deleted
    with pytest.raises(cx.InputError, match="no run"):
        cx.load(copies[-2] / "run")


def test_a_kill_at_any_moment_of_a_fit_is_resumed_to_the_same_weights(bird_folder, cache, command, tmp_path):
    fit = [*FIT, "--epochs", "2", "--out"]
    command(*fit, "warm")
    Path("runs").mkdir()
    copies = moments(lambda: command(*fit, "runs/run"), "runs", tmp_path / "moments")
    unfinished = [copy for copy in copies if not (copy / "run").exists()]
    assert len(unfinished) > 8 and os.listdir("runs") == ["run"]
    said = [command(*fit, copy / "run", "--resume")[1] for copy in unfinished[::2]]
    assert any("Going on after epoch 1" in text for text in said) and any("Going on" not in text for text in said)
    assert {weights(copy / "run") for copy in unfinished[::2] + copies[len(unfinished) :]} == {weights("warm")}
    assert not any((copy / "run.unfinished").exists() for copy in unfinished[::2])


def test_a_kill_at_any_moment_of_caching_spoils_no_feature(small, cache, tmp_path, monkeypatch):
    backbone, photos = load_backbone("tiny-birds"), small.samples[:3]
    copies = moments(lambda: Encoder(backbone).source(photos), cache, tmp_path / "moments")
    assert len(copies) == 3
    for copy in copies:
        monkeypatch.setenv("CONCEPT_XAI_CACHE", str(copy))
        found = Encoder(backbone).source(photos)(photos)
        torch.testing.assert_close(found.grid, Encoder(backbone).read(photos).grid, atol=1e-2, rtol=1e-3)


def test_a_process_that_is_really_killed_beside_a_rival_for_the_cache(bird_folder, cache, command):
    fit = [*FIT, "--epochs", "40", "--out"]
    script = Path(sys.executable).with_name("concept-xai")
    environment = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        [script, *fit, "killed"], stdout=subprocess.PIPE, env=environment | {"PYTHONUNBUFFERED": "1"}
    ) as child:
        child.stdout.readline()  # it is about to fill the cache, and so are we
        with ThreadPoolExecutor(1) as pool:
            rival = pool.submit(command, *fit, "rival")
            while child.poll() is None and not list(Path().glob("killed.unfinished/*.pt")):
                time.sleep(0.005)
            child.kill()
    assert rival.result()[0] == 0 and not Path("killed").exists()
    assert "Going on after epoch" in command(*fit, "killed", "--resume")[1]
    assert weights("killed") == weights("rival")


@pytest.fixture
def broken_off(bird_folder, command):
    method, fit = stopping("focused"), [*FIT, "--method", "stopping", "--epochs", "2", "--out", "run"]
    status, _, errors = command(*fit)
    assert status == 130 and "--resume" in errors
    method.__stops__["on"] = False
    return fit


def test_another_fit_is_not_resumed_but_may_start_over(broken_off, command):
    Image.new("RGB", (240, 192)).save("images/train/red-crowned fantail/002.jpg")
    status, _, errors = command(*broken_off, "--resume", "--set", "place_weight=2")
    assert status == 2 and "differs from this one in: options, photos." in errors
    Path("run.unfinished/notes.txt").write_text("mine")
    status, output, errors = command(*broken_off)
    assert status == 0 and "Starting over" in errors and "Going on" not in output
    assert os.listdir("run.unfinished") == ["notes.txt"]


def test_a_cut_off_note_stops_only_another_fit(broken_off, command):
    os.truncate(next(Path("run.unfinished").glob("*.json")), 20)
    status, _, errors = command(*broken_off, "--resume", "--seed", "1")
    assert status == 2 and "is damaged" in errors and "delete that folder" in errors
    status, output, _ = command(*broken_off, "--resume")
    assert status == 0 and "Going on after epoch 1" in output


def test_a_kill_just_after_the_save_is_resumed_and_another_run_is_kept(bird_folder, command, tmp_path):
    fit = [*FIT, "--epochs", "2", "--out"]
    Path("runs").mkdir()
    copies = moments(lambda: command(*fit, "runs/run"), "runs", tmp_path / "moments")
    first, *_, last = (copy for copy in copies if (copy / "run").exists())
    assert list(first.glob("run.unfinished/*.pt")) and not list((last / "run.unfinished").iterdir())
    shutil.copytree(first / "run.unfinished", "other.unfinished")
    for copy in (first, last):
        assert command(*fit, copy / "run", "--resume")[0] == 0
        assert os.listdir(copy) == ["run"] and weights(copy / "run") == weights("runs/run")

    cx.fit(cx.load_data("images"), "black-box", backbone="tiny-birds", epochs=1).save("other")
    status, _, errors = command(*fit, "other", "--resume")
    assert status == 2 and "--overwrite" in errors and cx.load("other").method == "black-box"
    assert "Going on after epoch 2" in command(*fit, "other", "--resume", "--overwrite")[1]
    assert weights("other") == weights("runs/run")


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def zero_the_middle(file):
    with file.open("rb+") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(bytes(4096))


@pytest.mark.parametrize(
    "harm", [lambda file: os.truncate(file, 999), zero_the_middle, lambda file: torch.save(Trap(), file)]
)
def test_a_damaged_checkpoint_is_refused_and_runs_nothing(broken_off, command, harm):
    harm(next(Path("run.unfinished").glob("*.pt")))
    status, _, errors = command(*broken_off, "--resume")
    assert status == 2 and "is damaged" in errors and not Path("sprung").exists()


@pytest.mark.parametrize("step", ["caching", "a checkpoint"])
def test_a_full_disk_is_named_and_loses_nothing(bird_folder, cache, focused, command, monkeypatch, step):
    def half_written(file, *_):
        file.write_text("half")
        raise FULL

    focused.save("run")
    if step != "caching":
        command(*FIT, "--epochs", "1", "--out", "warm")
    fit, before = [*FIT, "--epochs", "2", "--out", "run", "--overwrite"], weights("run")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half_written)
        status, _, errors = command(*fit)
    assert status == 2 and "No space left" in errors and weights("run") == before
    assert (".f16" if step == "caching" else "-photos.pt") in errors
    assert not [*cache.rglob("*.partial"), *Path().rglob("*.partial")]
    assert command(*fit, "--resume")[0] == 0


def test_changed_weights_are_refused(focused, tmp_path):
    focused.save(run := tmp_path / "run")
    (run / "model.safetensors").write_bytes(weights(run)[:-8] + bytes(8))
    with pytest.raises(cx.InputError, match=r"damaged.*cut off, changed"):
        cx.load(run)
    (run / "config.json").write_text("")
    with pytest.raises(cx.InputError, match="damaged"):
        cx.load(run)


@pytest.fixture
def no_network(monkeypatch):
    """Notes each attempt to reach one, and lets it fail."""
    attempts = []

    def fail(*arguments, **_):
        attempts.append(arguments)
        raise OSError("Network is unreachable")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    monkeypatch.setattr(socket.socket, "connect", fail)
    return attempts


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """A small model, as the hub's cache keeps it."""
    home, commit = tmp_path / "hub/models--someone--vit", "a" * 40
    config = transformers.ViTConfig(image_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.ViTModel(config).save_pretrained(home / "snapshots" / commit)
    (home / "snapshots" / commit / "preprocessor_config.json").write_text('{"size": 32}')
    (home / "refs").mkdir()
    (home / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return "someone/vit"


def test_a_downloaded_model_needs_no_network(bird_folder, downloaded, no_network, command, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited to ask the hub again"))
    assert command(*FIT, "--backbone", downloaded, "--epochs", "1", "--out", "run")[0] == 0
    assert command("explain", "run", "images/test", "--html", "a.html")[0] == 0
    assert command("audit", "run", "images", "--sample", "0", "--training-sample", "0")[0] == 0


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_run_cannot_make_its_library_fetch_or_run_anything(small, downloaded, no_network, library):
    torch.save(Trap(), "trap.pt")
    timm.models.save_for_hf(timm.create_model("test_resnet"), "net", safe_serialization=True)
    model = cx.fit(small, "black-box", backbone="net" if library == "timm" else downloaded, image_size=32, epochs=1)
    model.save("run")
    config = json.loads(Path("run/config.json").read_text())
    blueprint = config["backbone"]["blueprint"]
    if library == "timm":
        blueprint["arguments"] |= {"pretrained": True, "pretrained_cfg_overlay": {"file": "trap.pt"}}
    else:
        blueprint |= {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "trap.Model"}}
    Path("run/config.json").write_text(json.dumps(config))
    no_network.clear()
    photo = small.samples[0].path
    assert torch.equal(cx.load("run").explain(photo).logits, model.explain(photo).logits)
    assert not no_network and not Path("sprung").exists()


def test_a_photo_that_is_edited_after_loading_is_noticed(small, cache):
    backbone, photo = load_backbone("tiny-birds"), small.split("train")[0]
    os.utime(photo.path, (0, 0))  # touched, but the same
    Encoder(backbone).source([photo])
    Image.new("RGB", (240, 192)).save(photo.path)
    with pytest.raises(cx.InputError, match="has changed since"):
        Encoder(backbone).source([photo])


def test_the_cache_can_be_measured_and_cleared(small, cache, command):
    Encoder(load_backbone("tiny-birds")).source(small.samples)
    size = sum(path.stat().st_size for path in cache.rglob("*.f16"))
    for name in ("replies-1/a.json", "thesis/a.tex", "features/mine.csv", f".flock-1.{'0' * 8}.partial/a.jpg"):
        (cache / name).parent.mkdir()
        (cache / name).write_text("x")

    def left():
        return sorted(path.relative_to(cache).as_posix() for path in cache.rglob("*") if path.is_file())

    status, output, _ = command("cache")
    assert status == 0 and str(cache) in output and f"{size / 1e6:.1f} MB  features of photos" in output
    assert command("cache", "--answers")[0] == 2 and "--answers" in command("cache", "--clear")[1]
    assert left() == ["features/mine.csv", "replies-1/a.json", "thesis/a.tex"]
    command("cache", "--clear", "--answers")
    assert left() == ["features/mine.csv", "thesis/a.tex"]
