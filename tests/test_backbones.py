"""Grids map back to the right pixels, and every source of backbones survives a run. No test here downloads."""

import json
import shutil
from functools import partial

import open_clip
import pytest
import timm
import torch
import transformers as hf
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import concept_xai as cx
from concept_xai.backbones.backbone import Backbone, Origin, weights_digest
from concept_xai.backbones.clip import DenseClip
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import is_clip_source, load_backbone, rebuild_backbone, stored_weights
from concept_xai.data.geometry import View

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


def test_a_backbone_with_one_changing_feature_is_refused_although_its_signature_stays():
    class Drifting(nn.Conv2d):
        calls = 0

        def forward(self, pixels):
            grid, self.calls = super().forward(pixels), self.calls + 1
            grid[:, 1, 0, 0] += self.calls
            return grid

    backbone = Backbone(Drifting(3, 10, 8, 8), View(64), Origin("drifting", "own", {}))
    assert backbone.signature() == backbone.initial_signature
    with pytest.raises(cx.InputError, match="other features each time"):
        load_backbone(Drifting(3, 10, 8, 8), size=64)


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


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of `someone/model` in the hub's cache, with no way to the hub itself."""
    home, commit = tmp_path / "hub/models--someone--model", "a" * 40
    (home / "refs").mkdir(parents=True)
    (home / "snapshots").mkdir()
    (home / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return home / "snapshots" / commit


def edit_json(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def rebuilt(backbone, own=None):
    return rebuild_backbone(backbone.origin, backbone.view, stored_weights(backbone), own)


@pytest.mark.parametrize("name", ["someone/model", "hf-hub:someone/model"])
@pytest.mark.parametrize("old_layout", [False, True])
def test_a_timm_checkpoint_loads_from_any_account(hub, name, old_layout):
    network = timm.create_model("test_vit", num_classes=3, **(arguments := {} if old_layout else {"depth": 1})).eval()
    network.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    timm.models.save_for_hf(network, hub, model_args=arguments, safe_serialization=True)
    if old_layout:
        flat = {"architecture": "test_vit", "fixed_input_size": True}
        edit_json(hub / "config.json", lambda config: config["pretrained_cfg"] | flat)
    backbone, pixels = load_backbone(name), torch.rand(1, 3, 160, 160)
    assert backbone.view.mean == (0.1, 0.2, 0.3) and not is_clip_source(name)
    torch.testing.assert_close(backbone.read(pixels).token, network.forward_features(pixels)[:, 0])
    assert rebuilt(backbone).signature() == backbone.signature() == load_backbone(hub).signature()


def test_an_open_clip_model_on_the_hub_comes_before_its_timm_tower(hub):
    FAMILIES["open_clip vit"][0](hub)
    (hub / "config.json").write_text('{"architecture": "test_vit", "pretrained_cfg": {}}')
    assert (
        is_clip_source("hf-hub:someone/model") and load_backbone("hf-hub:someone/model").origin.library == "open_clip"
    )


SIGLIP = "vit_so400m_patch14_siglip_384"
SMALL_SIGLIP = {"depth": 1, "embed_dim": 16, "num_heads": 1}


@pytest.mark.parametrize("size", [None, 384])
@pytest.mark.parametrize("library", ["transformers", "timm", "own", "open_clip"])
def test_patches_of_14_at_384_pixels_read_378_as_the_library_does(tmp_path, monkeypatch, library, size):
    source, pixels = tmp_path / "model", torch.rand(1, 3, 384, 384)
    if library == "transformers":
        network = hf.SiglipVisionModel(hf.SiglipVisionConfig(image_size=384, patch_size=14, **SMALL)).eval()
        network.save_pretrained(source)
        hf.SiglipImageProcessor(size={"height": 384, "width": 384}).save_pretrained(source)
        theirs = network(pixels).last_hidden_state
    elif library == "open_clip":
        monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **SMALL_SIGLIP))
        clip_folder(image_size=384, timm_model_name=SIGLIP, timm_pool="map", timm_proj="none")(source)
        theirs = open_clip.create_model(f"local-dir:{source}").visual.trunk.eval().forward_features(pixels)
    else:
        network = timm.create_model(SIGLIP, **SMALL_SIGLIP).eval()
        timm.models.save_for_hf(network, source, model_args=SMALL_SIGLIP, safe_serialization=True)
        theirs = network.forward_features(pixels)
    own = network if library == "own" else None
    backbone = load_backbone(own or source, size)
    assert (backbone.view.size, backbone.cells) == (378, 27)
    torch.testing.assert_close(backbone.read(pixels[..., :378, :378]).grid.flatten(1, 2), theirs)
    assert rebuilt(backbone, own).signature() == backbone.signature()


PROCESSORS = {
    "efficientnet": lambda: hf.EfficientNetImageProcessor(size={"height": 64, "width": 64}, rescale_offset=True),
    "vit": lambda: hf.ViTImageProcessor(),
    "siglip": lambda: hf.SiglipImageProcessor(),
    "clip": lambda: hf.CLIPImageProcessor(),
    "convnext 224": lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 224}),
    "convnext 384": lambda: hf.ConvNextImageProcessor(),
    "bytes": lambda: hf.ViTImageProcessor(do_rescale=False, image_mean=[120, 110, 100], image_std=[60, 60, 60]),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_view_has_the_size_and_colours_of_the_image_processor(tmp_path, name):
    FAMILIES["hf resnet"][0](tmp_path)
    (processor := PROCESSORS[name]()).save_pretrained(tmp_path)
    photo = Image.new("RGB", (900, 300), (200, 100, 50))
    photo.paste((0, 0, 0), (0, 0, 200, 300))  # a crop leaves this end out
    view, theirs = load_backbone(tmp_path).view, processor(photo, return_tensors="pt").pixel_values
    ours = view.normalise(view.pixels([photo]))
    assert ours.shape == theirs.shape and torch.allclose(ours[..., -1], theirs[..., -1], atol=1e-4)


def test_a_model_that_reads_blue_first_is_refused(tmp_path):
    FAMILIES["hf resnet"][0](tmp_path)
    hf.MobileViTImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(cx.InputError, match="blue before red"):
        load_backbone(tmp_path)


def test_the_names_teacher_reads_whole_patches_too(tmp_path):
    clip_folder(image_size=200, patch_size=14, width=32, head_width=16, layers=2)(tmp_path / "model")
    dense = DenseClip(str(tmp_path / "model"), Encoder(load_backbone("tiny-birds")))
    assert (dense.view.size, dense.cells) == (196, 14)
