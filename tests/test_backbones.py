"""Grids map back to the right pixels, and every source of backbones survives a run. No test here downloads."""

import json
import shutil

import open_clip
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import concept_xai as cx
from concept_xai.backbones.backbone import weights_digest
from concept_xai.backbones.sources import load_backbone

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def timm_folder(name, **arguments):
    def write(folder):
        timm.models.save_for_hf(
            timm.create_model(name, **arguments), folder, model_args=arguments, safe_serialization=True
        )

    return write


def hf_folder(model_class, config):
    return lambda folder: model_class(config).save_pretrained(folder)


def clip_folder(**tower):
    def write(folder):
        text = {"context_length": 8, "vocab_size": 10, "width": 8, "heads": 1, "layers": 1}
        design = {"embed_dim": 16, "vision_cfg": {"image_size": 224, **tower}, "text_cfg": text}
        folder.mkdir()
        save_file(open_clip.CLIP(**design).state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": design}))

    return write


SWIN = {"embed_dim": 16, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]}
FAMILIES = {  # how to write it, and the side of its grid at 224 pixels
    "timm resnet": (timm_folder("resnet18"), 7),
    "timm vit": (timm_folder("vit_tiny_patch16_224", depth=1), 14),
    "timm vit with registers": (timm_folder("vit_small_patch14_reg4_dinov2", depth=1), 16),
    "timm swin": (timm_folder("swin_tiny_patch4_window7_224", **SWIN), 7),
    "hf resnet": (hf_folder(hf.ResNetModel, hf.ResNetConfig(depths=[1] * 4, hidden_sizes=[32] * 4)), 7),
    "hf vit": (hf_folder(hf.ViTForImageClassification, hf.ViTConfig(image_size=96, **SMALL)), 14),
    "hf dinov2": (hf_folder(hf.Dinov2Model, hf.Dinov2Config(**SMALL)), 16),
    "hf vit with registers": (
        hf_folder(hf.Dinov2WithRegistersModel, hf.Dinov2WithRegistersConfig(patch_size=14, **SMALL)),
        16,
    ),
    "hf swin": (hf_folder(hf.SwinModel, hf.SwinConfig(**SWIN)), 7),
    "hf clip": (hf_folder(hf.CLIPModel, hf.CLIPConfig(vision_config=SMALL, text_config=SMALL)), 7),
    "open_clip vit": (clip_folder(patch_size=16, width=32, head_width=16, layers=1), 14),
    "open_clip resnet": (clip_folder(width=16, layers=[1, 1, 1, 1], patch_size=None), 7),
    "open_clip on timm": (clip_folder(timm_model_name="resnet18", timm_proj="linear"), 7),
}


@pytest.fixture(params=FAMILIES)
def family(request, tmp_path):
    write, cells = FAMILIES[request.param]
    torch.manual_seed(0)
    write(tmp_path / "model")
    return tmp_path / "model", cells


def test_the_grid_maps_back_to_the_right_pixels(family):
    """Put noise on one cell of a wide photo. The features that change most must map back onto it."""
    folder, cells = family
    backbone = load_backbone(folder, size=224)
    assert backbone.cells == cells
    side = 448 // cells
    for row, column in [(1, cells - 2), (cells - 3, 0), (2, 3)]:
        plain = Image.new("RGB", (648, 448), (124, 116, 104))
        marked, left, top = plain.copy(), 100 + column * side, row * side
        noise = torch.randint(256, (4, 4, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
        # A padded convolution centres a cell on its first pixel, so the noise goes on the cell's first half.
        marked.paste(Image.fromarray(noise.numpy()).resize((side // 2,) * 2, Image.Resampling.NEAREST), (left, top))
        before, after = backbone(backbone.view.pixels([plain, marked])).grid
        change = cx.Geometry(plain.size, 224).map_to_photo((after - before).norm(dim=-1))
        y, x = divmod(int(change.argmax()), plain.width)
        assert left <= x < left + side and top <= y < top + side


def test_a_run_outlives_the_folder_of_its_backbone(family, small):
    folder, _ = family
    assert weights_digest(load_backbone(folder, 224)) == weights_digest(load_backbone(folder, 224))
    model = cx.fit(small, "focused", teacher="annotations", backbone=folder, image_size=224, epochs=1)
    model.save("run")
    shutil.rmtree(folder)
    photo = small.samples[0].path
    assert cx.load("run").explain(photo).records() == model.explain(photo).records()


def test_a_fine_tuned_hugging_face_model_keeps_its_new_weights(small, tmp_path):
    FAMILIES["hf vit"][0](tmp_path / "model")
    model = cx.fit(small, backbone=tmp_path / "model", finetune=True, epochs=1)
    model.save("run")
    digests = [weights_digest(b) for b in (model.backbone, cx.load("run").backbone, load_backbone(tmp_path / "model"))]
    assert digests[0] == digests[1] != digests[2]


def test_a_size_that_the_patches_do_not_cover_is_refused(tmp_path):
    FAMILIES["hf dinov2"][0](tmp_path / "model")
    with pytest.raises(cx.InputError, match="multiple of 14"):
        load_backbone(tmp_path / "model", size=105)


def test_a_backbone_that_shuffles_its_tokens_is_refused(tmp_path):
    hf.ViTMAEModel(hf.ViTMAEConfig(**SMALL)).save_pretrained(tmp_path)
    with pytest.raises(cx.InputError, match="other features each time"):
        load_backbone(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), r"shape \(1, 3\)"),
        (nn.Conv2d(1, 4, 3), "cannot read 224 px"),
        ("resnet5o", "Did you mean 'resnet50'"),
        ("./no/such/folder", "no model folder"),
        ("ViT-B-16", "names no weights"),
        ("ViT-B-16:openai", "ViT-B-16-quickgelu:openai"),
    ],
)
def test_an_unusable_backbone_is_refused(source, message):
    with pytest.raises(cx.InputError, match=message):
        load_backbone(source)


def test_a_clip_folder_without_weights_is_refused(tmp_path):
    FAMILIES["open_clip vit"][0](tmp_path / "model")
    (tmp_path / "model/open_clip_model.safetensors").unlink()
    with pytest.raises(cx.InputError, match="Cannot load the model"):
        load_backbone(tmp_path / "model")
