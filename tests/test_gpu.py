"""What differs on a GPU. Without one most of it skips, unless `--rehearse-gpu` lets the CPU stand in."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from fixtures.stopping import stopping

import concept_xai as cx
from concept_xai.backbones.backbone import Backbone, Origin
from concept_xai.backbones.encoder import Encoder, has_bfloat16
from concept_xai.core.options import Options
from concept_xai.data.geometry import View
from concept_xai.data.images import open_photo
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.clip import crop_boxes, cut_crops, cut_crops_on
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.finetuning import FinetuningFeatures


@pytest.fixture
def gpu(request):
    if not (rehearsal := request.config.getoption("--rehearse-gpu")) and not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
    return "cpu" if rehearsal else "cuda"


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


def test_bfloat16_learns_what_single_precision_does_and_explains_exactly(small, device):
    settings = {"backbone": "tiny-birds", "finetune": True, "epochs": 3, "device": device}
    exact, halved = (cx.fit(small, **settings, options={"backbone_precision": name}) for name in ("fp32", "bf16"))
    losses = [model.provenance.history[-1]["place"] for model in (exact, halved)]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.05)
    assert {weight.dtype for weight in halved.parameters()} == {torch.float32}
    found = halved.explain([sample.path for sample in small.split("test")])
    total = found.bias[found.predictions] + found.contributions().sum(dim=1)
    torch.testing.assert_close(total, found.logits.amax(dim=1), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("shape", [(240, 192), (31, 500), (1500, 1000)])
def test_crops_cut_on_the_device_are_pillows(photos, device, shape):
    photo, boxes = open_photo(photos[0]).resize(shape), crop_boxes(shape, 56)
    ours = cut_crops_on(torch.device(device), photo, boxes, 48).cpu()
    torch.testing.assert_close(ours, cut_crops(photo, boxes, 48), atol=2.5 / 255, rtol=0)


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_run_from_the_gpu_gives_the_same_on_the_cpu(gpu, birds, photos, tmp_path, method, finetune):
    if finetune and not METHODS[method].can_finetune:
        pytest.skip("it is defined on a frozen backbone")
    settings = {"finetune": finetune, "backbone": "tiny-birds", "device": gpu}
    model = cx.fit(birds, method, **settings, options={"refit": False, "clip_model": tiny_clip()})
    assert evaluate(model, birds).accuracy > 40
    model.save(tmp_path / "run")
    here, there = model.explain(photos), cx.load(tmp_path / "run", device="cpu").explain(photos)
    assert (here.logits - there.logits).norm() < 0.01 * there.logits.norm()
    few = replace(birds, samples=birds.samples[::5])
    assert cx.audit(model, few, sample=2).metrics["accuracy"].beats("majority")


def test_a_transformer_trains_with_fused_attention_and_its_channels_last(gpu, birds):
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0)
    backbone = Backbone(network, View(), Origin("vit", "timm", {})).to(gpu).train().requires_grad_()
    source = FinetuningFeatures(backbone, birds.samples[:4], Options(backbone_precision="bf16"))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        source(birds.samples[:4]).grid.sum().backward()
    assert any(
        re.match("aten::_scaled_dot_product_(flash|cudnn|efficient)_attention", e.name) for e in profile.events()
    )
    assert len(source.kept) == 4 * (gpu == "cuda")
    assert network.patch_embed.proj.weight.is_contiguous(memory_format=torch.channels_last) == (gpu == "cuda")


def test_a_compiled_backbone_learns_the_same(gpu, birds):
    settings = {"backbone": "tiny-birds", "finetune": True, "epochs": 3, "device": gpu}
    plain, compiled = (cx.fit(birds, **settings, options={"compile_backbone": flag}) for flag in (False, True))
    assert compiled.provenance.history[-1]["place"] == pytest.approx(plain.provenance.history[-1]["place"], rel=0.05)


def test_a_loss_that_is_not_finite_is_still_named(gpu, small):
    with pytest.raises(cx.InputError, match=r"loss is (nan|inf) at step"):
        cx.fit(small, backbone="tiny-birds", finetune=True, device=gpu, options={"learning_rate": 1e30})


def test_a_fine_tune_localises_only_with_the_locality_loss(gpu):
    birds = example_birds(clicks=False)  # so that every photo's own points teach

    def score(alpha):
        settings = {"teacher": "annotations", "backbone": "tiny-birds", "finetune": True, "device": gpu}
        return evaluate(cx.fit(birds, "lcbm", **settings, options={"alpha": alpha}), birds)

    taught, untaught = score(0.5), score(0)
    assert taught.pointing > max(untaught.pointing, taught.swapped, taught.centre) + 20 and taught.accuracy > 85


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("begins_on_gpu", [False, True])
def test_a_fit_resumes_on_another_device(gpu, small, finetune, begins_on_gpu):
    def fit(device, checkpoints=None):
        settings = {"backbone": "tiny-birds", "finetune": finetune, "epochs": 3, "options": {"validation": 0}}
        return cx.fit(small, method, **settings, device=device, checkpoints=checkpoints)

    method = stopping("focused")
    first, second = (gpu, "cpu") if begins_on_gpu else ("cpu", gpu)
    with pytest.raises(KeyboardInterrupt):
        fit(first, "epochs")
    before = torch.load(*Path("epochs").glob("*.pt"))["history"]
    method.__stops__["on"] = False
    resumed, unbroken = fit(second, "epochs"), fit("cpu")
    assert resumed.backbone.device.type == second and resumed.provenance.history[:1] == before
    assert resumed.provenance.history[2]["place"] == pytest.approx(unbroken.provenance.history[2]["place"], rel=0.1)


def test_a_frozen_transformer_runs_in_bfloat16_where_the_gpu_has_it(gpu):
    torch.manual_seed(0)
    network, pixels = timm.create_model("vit_tiny_patch16_224", num_classes=0), torch.rand(2, 3, 224, 224)
    backbone = Backbone(network, View(), Origin("vit", "timm", {})).to(gpu)
    exact, fast = (Encoder(backbone, name).encode(pixels).grid for name in ("fp32", "auto"))
    assert fast.dtype == torch.float32 and (fast - exact).norm() < 0.03 * exact.norm()
    assert ((fast - exact).norm() > 1e-3 * exact.norm()) == has_bfloat16(torch.device(gpu))
