"""The inference settings of a frozen backbone: bfloat16, reduced JPEGs, and the cache in `explain`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers as hf
from PIL import ExifTags, Image
from torch import nn

import concept_xai as cx
from concept_xai.backbones import encoder as precision
from concept_xai.backbones.backbone import Backbone
from concept_xai.backbones.clip import DenseClip
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.teachers.clip import ClipTeacher
from concept_xai.teachers.tiny_clip import tiny_clip

STORED, CPU = Path(__file__).parent / "stored", torch.device("cpu")
BRIEF = {"backbone": "tiny-birds", "epochs": 2, "device": "cpu"}


@pytest.fixture
def fast(monkeypatch, tmp_path, focused):
    """As on a processor with bfloat16, with our tiny networks counted as large, and with no features in the cache."""
    for entry in Path(os.environ["CONCEPT_XAI_CACHE"]).glob("tiny-birds-*"):
        (tmp_path / "cache").mkdir(exist_ok=True)
        shutil.copy(entry, tmp_path / "cache")
    clip = tiny_clip()
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(precision, "_MIN_WEIGHTS", 0)
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    return clip


@pytest.fixture
def passes(monkeypatch):
    """The number of photos and the type of the features, for each batch that a backbone reads from here on."""
    found, read = [], Backbone.read

    def recorded(self, pixels):
        found.append((len(pixels), (features := read(self, pixels)).token.dtype))
        return features

    monkeypatch.setattr(Backbone, "read", recorded)
    return found


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="the processor's flags are read from Linux")
def test_bfloat16_is_chosen_where_the_processor_has_it():
    assert precision.has_bfloat16(CPU) == ("avx512_bf16" in Path("/proc/cpuinfo").read_text().split())
    assert not precision.has_bfloat16(torch.device("mps"))


def test_auto_leaves_a_small_network_and_a_users_own_in_single_precision(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    for backbone in (load_backbone("tiny-birds"), load_backbone(nn.Conv2d(3, 400, 32, 32))):
        assert not Encoder(backbone, "auto").inference.bfloat16 and Encoder(backbone, "bf16").inference.bfloat16


def test_a_fit_in_bfloat16_is_near_the_exact_one_and_its_sums_are_exact(fast, small, passes, command):
    photos = [sample.path for sample in small.split("test")]
    fit = ("fit", "images", "--concepts", "concepts.csv", "--clicks", "clicks.csv", "--backbone", "tiny-birds")
    assert "bfloat16" in command(*fit, "--epochs", 2, "--out", "fast")[1]
    assert {kind for count, kind in passes if count > 1} == {torch.bfloat16}
    passes.clear()
    assert "bfloat16" not in command(*fit, "--epochs", 2, "--out", "exact", "--precision", "fp32")[1]
    assert sum(count for count, _ in passes if count > 1) == 36  # none came from the other precision's cache
    exact = cx.load("exact").explain(photos)
    assert {kind for _, kind in passes} == {torch.float32}
    model = cx.load("fast")
    found = model.explain(photos)
    assert (passes[-1][1], model.provenance.precision) == (torch.bfloat16, "bf16")
    assert 0 < (found.logits - exact.logits).norm() < 0.05 * exact.logits.norm()
    total = found.bias[found.predictions] + found.contributions().sum(dim=1)
    torch.testing.assert_close(total, found.logits.amax(dim=1))
    model(torch.rand(2, 3, *found.geometry[0].extent))
    assert passes[-1][1] == torch.float32


@pytest.mark.parametrize("at_fit", [True, False])
def test_a_run_answers_as_it_was_fitted_on_another_processor(fast, small, passes, monkeypatch, at_fit):
    photos = [sample.path for sample in small.split("test")[:3]]
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: at_fit)
    (model := cx.fit(small, "black-box", **BRIEF)).save("run")
    then = model.explain(photos).logits
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: not at_fit)
    assert torch.equal(cx.load("run", device="cpu").explain(photos).logits, then)
    assert passes[-1][1] == (torch.bfloat16 if at_fit else torch.float32)
    assert not torch.equal(cx.load("run", device="cpu", precision="auto").explain(photos).logits, then)


def test_an_older_run_stays_in_fp32_unless_another_precision_is_asked_for(fast, command, tmp_path):
    run, photo = STORED / "format-4-gates/focused", STORED / "bird.png"

    def logit(*flags):
        assert command("explain", run, photo, "--json", tmp_path / "out.json", *flags)[0] == 0
        return json.loads((tmp_path / "out.json").read_text())[0]["logit"]

    assert logit() == logit("--precision", "fp32") != logit("--precision", "auto") == logit("--precision", "bf16")
    cx.load(run).save(tmp_path / "again")
    assert cx.load(tmp_path / "again").photo_encoder.inference == precision.InferenceSettings()
    with pytest.raises(cx.InputError, match="auto, fp32, bf16"):
        cx.load(run, precision="fp16")


def test_explain_reads_the_cache_and_gives_what_it_would_without(fast, small, passes, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    model = cx.fit(small, **BRIEF)
    photos = [sample.path for sample in (*small.split("train")[:5], *small.split("test")[:3])]
    passes.clear()
    cached = model.explain(photos)
    assert [count for count, _ in passes] == [3]
    shutil.rmtree(Path(os.environ["CONCEPT_XAI_CACHE"], "features-4"))
    torch.testing.assert_close(model.explain(photos).scores, cached.scores, atol=2e-5, rtol=0)
    assert passes[-1][0] == 8 and not Path(os.environ["CONCEPT_XAI_CACHE"], "features-4").exists()


def test_a_callers_autocast_does_not_reach_the_cache(fast, small):
    backbone, photos = load_backbone("tiny-birds"), small.samples[:2]
    with torch.autocast("cpu", torch.bfloat16):
        source = Encoder(backbone).source(photos)
    assert torch.equal(source(photos).grid, Encoder(backbone).read(photos).grid.half().float())


def test_the_teachers_networks_keep_their_precisions_apart(fast, small):
    def read(name):
        encoder, photos = Encoder(load_backbone("tiny-birds"), name), small.split("train")[:1]
        scores = ClipTeacher(encoder, str(fast)).fit(small, photos).scores(photos)
        return scores, DenseClip(str(fast), encoder).embed_patches(photos).float()

    for halved, exact in zip(read("auto"), read("fp32"), strict=True):
        assert 0 < (halved - exact).norm() < 0.05 * exact.norm()


def test_a_comparison_keeps_the_fits_of_two_precisions_apart(fast, small):
    def compare(name):
        cx.compare(small, "focused", out="table", seeds=1, trials=1, **BRIEF, options={"backbone_precision": name})
        return len(list(Path("table/fits").iterdir()))

    assert [compare(name) for name in ("fp32", "fp32", "auto", "bf16")] == [1, 1, 2, 2]


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_reduced_but_keeps_its_pixels_coordinates(focused, photos, tmp_path, orientation):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
    large = Image.open(photos[0]).resize((2403, 1925), Image.Resampling.BICUBIC)
    large.rotate(90 * (orientation == 6), expand=True).save(path := tmp_path / "large.jpg", exif=tags, quality=95)
    focused.save(tmp_path / "run")
    reduced, exact = (cx.load(tmp_path / "run", precision=name).explain(path) for name in ("auto", "fp32"))
    assert reduced.geometry == exact.geometry and exact.geometry[0].photo_size == (2403, 1925)
    assert 0 < (reduced.scores - exact.scores).norm() < 0.05 * exact.scores.norm()
    assert (reduced.attention - exact.attention).norm() < 0.05 * exact.attention.norm()
    assert (reduced.peak - exact.peak).norm(dim=-1).nanmedian() < 1925 / 100


def test_the_cache_keeps_a_reduced_photo_apart_from_the_whole_one(fast, bird_folder, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    path = next(Path("images").rglob("*.jpg"))
    Image.open(path).resize((1200, 960)).save(path)
    backbone, found = load_backbone("tiny-birds"), []
    photos = [sample for sample in cx.load_data("images").samples if sample.size == (1200, 960)]
    for encoder in (Encoder(backbone, "auto"), Encoder(backbone, "fp32")):
        found.append(encoder.source(photos)(photos).grid)
        assert torch.equal(found[-1], encoder.read(photos).grid.half().float())
    assert not torch.equal(*found)


def test_explain_imports_no_large_library_and_its_threads_do_not_spin(small):
    config = hf.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    hf.Dinov2Model(config).save_pretrained("dinov2")
    cx.fit(small, backbone="dinov2", image_size=56, epochs=1, options={"validation": 0}).save("run")
    code = f"""import os, sys; from concept_xai.cli.parser import main
main(["explain", "run", {str(small.samples[0].path)!r}, "--csv", "out.csv", "--json", "out.json"])
print(os.environ.get("OMP_WAIT_POLICY"), *sys.modules)"""
    chosen = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
    plain = {name: value for name, value in os.environ.items() if name not in chosen}
    words = set(subprocess.run([sys.executable, "-c", code], env=plain, capture_output=True, text=True).stdout.split())
    slow = {"transformers", "timm", "matplotlib", "sklearn", "pandas", "scipy.ndimage", "torch._dynamo"}
    assert Path("out.json").exists() and "passive" in words and not slow & words
    code = "import os; from concept_xai.cli.parser import main; main(['cache']); print(os.environ['OMP_WAIT_POLICY'])"
    own = plain | {"OMP_WAIT_POLICY": "active"}
    assert subprocess.run([sys.executable, "-c", code], env=own, capture_output=True).stdout.split()[-1] == b"active"
