"""An embedding for each patch, against each library's own embedding of the whole image."""

import json

import open_clip
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import concept_xai as cx
from concept_xai.backbones.clip import DenseClip, _open_clip_patches, _transformers_patches
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.teachers.tiny_clip import tiny_clip

ENCODER = Encoder(load_backbone(torch.nn.AvgPool2d(16)))
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"context_length": 8, "width": 16, "heads": 2, "layers": 1}


def transformers_model(kind, image_size):
    torch.manual_seed(0)
    text = SIZES | {"vocab_size": 5, "max_position_embeddings": 6, "pad_token_id": 0, "bos_token_id": 0}
    vision = SIZES | {"image_size": image_size, "patch_size": 8}
    config = transformers.AutoConfig.for_model(kind, text_config=text | {"eos_token_id": 0}, vision_config=vision)
    return transformers.AutoModel.from_config(config).eval().requires_grad_(False)


def pooled(output):
    return getattr(output, "pooler_output", output)


def pixels(size):
    return torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))


def only_values(attention, norm):
    """Make a block hand the first patch's projected value to the class token, in place of its own output."""
    return lambda block, inputs, output: attention(norm(inputs[0][:, 1:2])).expand_as(output)


def test_siglip_of_one_patch_gives_the_images_embedding():
    model = transformers_model("siglip", 8)
    whole = pooled(model.get_image_features(pixels(8)))
    assert torch.allclose(_transformers_patches(model, pixels(8))[:, 0], whole, atol=1e-5)


def test_a_timm_tower_of_one_patch_gives_the_images_embedding():
    vision = {"image_size": 16, "timm_model_name": "test_vit3", "timm_pool": "map", "timm_proj": "linear"}
    tower = open_clip.CustomTextCLIP(8, vision, TEXT).visual.eval()
    tower.trunk.set_input_size(img_size=(16, 16))
    tower.trunk.pool_include_prefix = False  # as in SigLIP, which has no class token
    assert torch.allclose(_open_clip_patches(tower, pixels(16))[:, 0], tower(pixels(16)), atol=1e-5)


def test_transformers_clip_gives_what_attending_to_one_patch_would():
    model = transformers_model("clip", 16)
    ours, block = _transformers_patches(model, pixels(16)), model.vision_model.encoder.layers[-1]
    block.register_forward_hook(only_values(lambda one: block.self_attn(one)[0], block.layer_norm1))
    assert torch.allclose(ours[:, 0], pooled(model.get_image_features(pixels(16))), atol=1e-5)


def test_open_clips_transformer_gives_what_attending_to_one_patch_would():
    vision = {"image_size": 16, "patch_size": 8, "width": 16, "head_width": 8, "layers": 2}
    tower = open_clip.CLIP(8, vision, TEXT).visual.eval()
    ours, block = _open_clip_patches(tower, pixels(16)), tower.transformer.resblocks[-1]
    block.register_forward_hook(only_values(block.attention, block.ln_1))
    assert torch.allclose(ours[:, 0], tower(pixels(16)), atol=1e-5)


def test_a_resnet_of_one_position_gives_the_images_embedding():
    tower = open_clip.CLIP(8, {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8}, TEXT).visual.eval()
    tower.attnpool.positional_embedding.data.zero_()
    assert torch.allclose(_open_clip_patches(tower, pixels(32))[:, 0], tower(pixels(32)), atol=1e-5)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_folder_from_transformers_is_read_with_its_own_texts(kind, tmp_path, birds):
    (model := transformers_model(kind, 56)).save_pretrained(tmp_path)
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "red": 2, "wing": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(tmp_path)
    processor = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 56, "width": 56}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    clip, own = DenseClip(str(tmp_path), ENCODER), pooled(model.get_text_features(torch.tensor([[2, 3, 0, 0, 0, 0]])))
    assert torch.allclose(clip.embed_texts(["Red wing", "wing " * 50])[:1], F.normalize(own), atol=1e-5)
    assert clip.embed_patches(birds.samples[:2]).shape == (2, 14, 14, own.shape[1])


def test_tiles_are_put_back_where_they_were_cut():
    clip = DenseClip(str(tiny_clip()), ENCODER)
    plain, spotted = (Image.new("RGB", (96, 96), "grey") for _ in range(2))
    spotted.paste("red", (72, 24, 96, 48))
    before, after = clip.embed_photos([plain, spotted])
    changed = ((before - after).abs().amax(dim=-1) > 1e-4).nonzero()
    assert changed.amin(dim=0).tolist() == [4, 12] and changed.amax(dim=0).tolist() == [7, 15]


def test_a_model_without_texts_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path)
    with pytest.raises(cx.InputError, match="is a vit, not a CLIP"):
        DenseClip(str(tmp_path), ENCODER)
