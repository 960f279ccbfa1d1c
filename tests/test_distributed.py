"""Two processes reach the weights of one, and so does a fit without the cache."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import launched
import pytest
import torch

import concept_xai as cx
from concept_xai.backbones.sources import load_backbone
from concept_xai.teachers.tiny_clip import tiny_clip


@pytest.fixture(scope="module")
def two(_small_birds, tmp_path_factory):
    """The folder in which two processes have run `launched.py` on a cold cache, and what they printed."""
    folder = Path(shutil.copytree(_small_birds, tmp_path_factory.mktemp("distributed") / "birds"))
    load_backbone("tiny-birds")
    shutil.copytree(tiny_clip(), folder / "cache" / tiny_clip().name)
    shutil.copy(next(tiny_clip().parent.glob("tiny-birds-*.safetensors")), folder / "cache")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = {"CONCEPT_XAI_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    settings["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [*launcher, f"--master-port={port}", launched.__file__]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_the_command_shares_the_work_and_one_process_writes(two, bird_folder, command):
    folder, output = two
    counts = [json.loads((folder / f"counts-{rank}.json").read_text()) for rank in (0, 1)]
    assert [(each["opened"], each["saved"]) for each in counts] == [(18, 1), (18, 0)]
    assert all(each["taught"] < 0.6 * 2 * (24 + 36) for each in counts)
    assert output.count("Saved the run") == 1 and not (folder / "two.unfinished").exists()
    command(*launched.COMMAND, "--out", "one")
    alone, shared = cx.load("one"), cx.load(folder / "two")
    torch.testing.assert_close(shared.state_dict(), alone.state_dict(), atol=1e-4, rtol=1e-4)
    assert shared.provenance.history[-1] == pytest.approx(alone.provenance.history[-1], rel=1e-4)


@pytest.mark.parametrize("name", launched.CASES)
def test_two_processes_reach_the_weights_of_one(two, bird_folder, name):
    first, second = (torch.load(two[0] / f"{name}-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, launched.fit(name).state_dict(), atol=1e-3, rtol=1e-3)


def test_other_commands_refuse_a_launcher(command, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    status, _, errors = command("demo")
    assert status == 2 and "without a launcher" in errors


def test_features_that_will_not_fit_are_streamed_to_the_same_weights(small, tmp_path, monkeypatch, capsys):
    def fit():
        torch.manual_seed(0)
        return cx.fit(small, backbone=torch.nn.Conv2d(3, 512, 8, 8), image_size=64, epochs=2).state_dict()

    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000))
        streamed = fit()
    assert "would need 3.4 MB, and has room for 1.6 MB" in capsys.readouterr().err  # 36 x 81 x (512 + 64) x 2 bytes
    assert not list(tmp_path.rglob("*.f16"))
    torch.testing.assert_close(streamed, fit(), atol=1e-3, rtol=1e-3)
    monkeypatch.setenv("CONCEPT_XAI_CACHE_LIMIT", "0")
    fit()  # all is there now, so it needs no room
    assert "would need" not in capsys.readouterr().err
    monkeypatch.setenv("CONCEPT_XAI_CACHE_LIMIT", "20 GB")
    with pytest.raises(cx.InputError, match="number of gigabytes"):
        fit()


def test_clips_crops_are_refused_rather_than_streamed(small, monkeypatch):
    monkeypatch.setenv("CONCEPT_XAI_CACHE_LIMIT", "0")
    with pytest.raises(cx.InputError, match="cache would need"):
        cx.fit(small, teacher="clip", backbone="tiny-birds", options={"clip_model": tiny_clip(), "crop_size": 57})
