"""What differs on a GPU. bfloat16 is also tested on the CPU; the rest skips where there is no GPU."""

from dataclasses import replace

import pytest
import timm
import torch

import concept_xai as cx
from concept_xai.backbones.backbone import Backbone, Origin, View
from concept_xai.core.options import Options
from concept_xai.data.images import open_photo
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.clip import crop_boxes, cut_crops, cut_crops_on
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.finetuning import FinetuningFeatures

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_learns_what_single_precision_does_and_explains_exactly(small, device):
    settings = {"backbone": "tiny-birds", "finetune": True, "epochs": 3, "device": device}
    exact, halved = (cx.fit(small, **settings, options={"backbone_precision": name}) for name in ("fp32", "bf16"))
    losses = [model.provenance.history[-1]["place"] for model in (exact, halved)]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.05)
    assert {weight.dtype for weight in halved.parameters()} == {torch.float32}
    found = halved.explain([sample.path for sample in small.split("test")])
    total = found.bias[found.predictions] + found.contributions().sum(dim=1)
    torch.testing.assert_close(total, found.logits.amax(dim=1), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(240, 192), (31, 500), (1500, 1000)])
def test_crops_cut_on_the_device_are_pillows(photos, device, shape):
    photo, boxes = open_photo(photos[0]).resize(shape), crop_boxes(shape, 56)
    ours = cut_crops_on(torch.device(device), photo, boxes, 48).cpu()
    torch.testing.assert_close(ours, cut_crops(photo, boxes, 48), atol=2.5 / 255, rtol=0)


@needs_gpu
@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_run_from_the_gpu_gives_the_same_on_the_cpu(birds, photos, tmp_path, method, finetune):
    settings = {"finetune": finetune and METHODS[method].can_finetune, "backbone": "tiny-birds", "device": "cuda"}
    model = cx.fit(birds, method, **settings, options={"refit": False, "clip_model": tiny_clip()})
    assert evaluate(model, birds).accuracy > 40
    model.save(tmp_path / "run")
    here, there = model.explain(photos), cx.load(tmp_path / "run", device="cpu").explain(photos)
    assert (here.logits - there.logits).norm() < 0.01 * there.logits.norm()
    few = replace(birds, samples=birds.samples[::5])
    assert cx.audit(model, few, sample=2).metrics["accuracy"].beats("majority")


@needs_gpu
def test_a_transformer_trains_with_fused_attention_and_its_channels_last(birds):
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0)
    backbone = Backbone(network, View(), Origin("vit", "timm", {})).cuda().train().requires_grad_()
    source = FinetuningFeatures(backbone, birds.samples[:4], Options(backbone_precision="bf16"))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        source(birds.samples[:4]).grid.sum().backward()
    fused = {f"aten::_scaled_dot_product_{kind}_attention" for kind in ("flash", "cudnn", "efficient")}
    assert fused & {event.name for event in profile.events()} and len(source.views.kept) == 4
    assert network.patch_embed.proj.weight.is_contiguous(memory_format=torch.channels_last)


@needs_gpu
def test_a_compiled_backbone_learns_the_same(birds):
    settings = {"backbone": "tiny-birds", "finetune": True, "epochs": 3, "device": "cuda"}
    plain, compiled = (cx.fit(birds, **settings, options={"compile_backbone": flag}) for flag in (False, True))
    assert compiled.provenance.history[-1]["place"] == pytest.approx(plain.provenance.history[-1]["place"], rel=0.05)


@needs_gpu
def test_a_loss_that_is_not_finite_is_still_named(small):
    with pytest.raises(cx.InputError, match=r"loss is (nan|inf) at step"):
        cx.fit(small, backbone="tiny-birds", finetune=True, device="cuda", options={"learning_rate": 1e30})
