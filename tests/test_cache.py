"""The feature cache is reused, resumed and never stale."""

import ctypes
import os
import shutil
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest
import torch
from PIL import Image
from torch import nn

import concept_xai as cx
from concept_xai.backbones import tiny
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.dataset import Concept
from concept_xai.teachers.clip import ClipTeacher
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.utils.cache import cache_folder, cached_path, clear_cache


class Counting(nn.Conv2d):
    """Counts the photos that it reads, and can be interrupted. The test pattern comes alone, and is not counted."""

    seen: ClassVar = [0]
    limit, gain = None, 1

    def __init__(self, seed=0):
        torch.manual_seed(seed)
        super().__init__(3, 8, 16, 16)

    def forward(self, pixels):
        if len(pixels) > 1:
            if self.limit and self.seen[0] >= self.limit:
                raise KeyboardInterrupt
            self.seen[0] += len(pixels)
        return self.gain * super().forward(pixels)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    Counting.seen[0] = 0
    return tmp_path / "cache"


def assert_fresh(module, samples, size=64):
    encoder = Encoder(load_backbone(module, size))
    torch.testing.assert_close(encoder.source(samples)(samples), encoder.read(samples), atol=1e-2, rtol=1e-3)


def test_an_interrupted_fill_goes_on_where_it_stopped(small, cache):
    module = Counting()
    module.limit = 16
    with pytest.raises(KeyboardInterrupt):
        Encoder(load_backbone(module, 64)).source(small.samples)
    assert len(list(cache.rglob("*.f16"))) == 16
    Encoder(load_backbone(Counting(), 64)).source(small.samples)
    assert Counting.seen[0] == len(small.samples)


def test_a_second_fit_with_other_concepts_and_moved_photos_needs_no_backbone_pass(small, cache):
    cx.fit(small, backbone=Counting(), image_size=64, epochs=1)
    assert Counting.seen[0] == len(small.split("train"))
    moved = cx.load_data(shutil.move("images", "moved"), concepts="concepts.csv", clicks="clicks.csv")
    cx.fit(replace(moved, concepts=moved.concepts[3:]), backbone=Counting(), image_size=64, epochs=1, seed=1)
    assert Counting.seen[0] == len(small.split("train"))


def test_no_change_meets_a_stale_entry(small, cache):
    assert_fresh(Counting(), small.samples)
    assert_fresh(Counting(seed=1), small.samples)
    assert_fresh(Counting(), small.samples, size=96)
    edited = Counting()
    edited.gain = 2  # the same weights, and another forward
    assert_fresh(edited, small.samples)
    Image.new("RGB", (240, 192), "red").save(small.samples[0].path)
    assert_fresh(Counting(), cx.load_data("images").samples)


def test_cut_off_entries_are_computed_again(small, cache):
    assert_fresh(Counting(), small.samples)
    for path, length in zip(cache.rglob("*.f16"), (0, 20, 200), strict=False):
        path.write_bytes(path.read_bytes()[:length])
    assert_fresh(Counting(), small.samples)


def test_features_that_overflow_half_precision_are_refused(small, cache):
    module = Counting()
    module.gain = 1e9
    with pytest.raises(cx.InputError, match="too large"):
        Encoder(load_backbone(module, 64)).source(small.samples)


def test_clip_crops_serve_new_concepts(small):
    samples, teacher = small.samples[:3], ClipTeacher(Encoder(load_backbone("tiny-birds")), str(tiny_clip()))
    scores = teacher.fit(small, samples).scores(samples)
    reread = teacher.clip.encoder.backbone.network.register_forward_hook(lambda *_: pytest.fail("it read the crops"))
    with reread:
        teacher.fit(replace(small, concepts=small.concepts[5:]), samples)
        torch.testing.assert_close(teacher.scores(samples), scores[..., 5:])
    with pytest.raises(cx.InputError, match="longer than CLIP's 8 tokens"):
        teacher.fit(replace(small, concepts=(Concept("b " * 7),)), samples)
    teacher.fit(replace(small, concepts=(Concept("a " * 6),)), samples)


def test_a_cache_that_is_cleared_while_in_use_is_named(small, cache):
    read = Encoder(load_backbone(Counting(), 64)).source(small.samples)
    shutil.rmtree(cache)
    with pytest.raises(cx.InputError, match="cleared"):
        read(small.samples[:2])


@pytest.fixture
def tiny_weights(request):
    """The built-in backbone, copied into the test's own cache."""
    load_backbone("tiny-birds")
    source = next(cache_folder().glob("tiny-birds-*.safetensors"))
    (folder := request.getfixturevalue("cache")).mkdir()
    return Path(shutil.copy(source, folder))


@pytest.mark.parametrize("length", [0, 1000, 100_000])
def test_a_built_in_model_that_is_cut_off_is_trained_again(tiny_weights, monkeypatch, capsys, length):
    whole, signature = tiny_weights.read_bytes(), load_backbone("tiny-birds").signature()
    monkeypatch.setattr(tiny, "_pretrain", lambda draft: draft.write_bytes(whole))
    os.truncate(tiny_weights, length)
    assert load_backbone("tiny-birds").signature() == signature and "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("harm", [lambda file: os.truncate(file, 4), Path.unlink])
def test_a_folder_with_a_cut_off_or_lost_file_is_made_again(cache, harm):
    def build(draft):
        builds.append(draft)
        (draft / "truth").mkdir(parents=True)
        (draft / "truth/points.csv").write_text("x,y\n1,2\n")

    builds = []
    assert cached_path("flock-1", build) == cached_path("flock-1", build) and len(builds) == 1
    harm(cache / "flock-1/truth/points.csv")
    assert (cached_path("flock-1", build) / "truth/points.csv").read_text() == "x,y\n1,2\n" and len(builds) == 2
    clear_cache()
    assert not list(cache.iterdir())


@contextmanager
def read_only(folder):
    """Nothing under `folder` can be written. Root, whom file modes do not bind, gives up that right meanwhile."""
    libc, header, rights = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    paths, is_root = [folder, *folder.rglob("*")], os.geteuid() == 0
    for path in paths:
        path.chmod(0o555)
    if is_root:
        libc.capget(header, rights)
        libc.capset(header, (ctypes.c_uint32 * 6)(rights[0] & ~2, *rights[1:]))  # 2 is CAP_DAC_OVERRIDE
    try:
        with pytest.raises(PermissionError):
            (folder / "new").touch()
        yield
    finally:
        if is_root:
            libc.capset(header, rights)
        for path in paths:
            path.chmod(0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's permissions")
def test_a_read_only_cache_serves_what_it_has_and_the_rest_is_computed_once(small, tiny_weights, cache, capsys):
    def fit():
        return cx.fit(small, backbone=Counting(), image_size=64, view="centre", epochs=2).state_dict()

    Encoder(load_backbone(Counting(), 64)).source(small.split("train")[:16])
    with read_only(cache):
        load_backbone("tiny-birds")
        assert not capsys.readouterr().err
        weights = fit()
        assert Counting.seen[0] == len(small.split("train"))
        assert cached_path("tiles-1", lambda draft: draft.write_text("made")).read_text() == "made"
    assert capsys.readouterr().err.count("set CONCEPT_XAI_CACHE") == 1
    torch.testing.assert_close(weights, fit(), rtol=0, atol=0)
