"""The focused model's reasons are present, few, and read from their part."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import ViTConfig, ViTModel

import concept_xai as cx
from concept_xai.backbones.backbone import colour_histograms
from concept_xai.core.model import explain_samples
from concept_xai.core.reasons import concept_label, prediction_summary, present_concepts, top_five
from concept_xai.data.images import open_photo


def test_its_top_terms_are_present_where_the_logits_themselves_would_give_absences(focused, birds):
    unrectified = cx.fit(
        birds, backbone="tiny-birds", epochs=3, options={"refit": False, "absent_slope": 1, "head_l1": 0}
    )
    shares, photos = [], [sample.path for sample in birds.split("test")[::3]]
    for found in (focused.explain(photos), unrectified.explain(photos)):
        top = top_five(found.contributions())
        shares.append((top & ~present_concepts(found)).sum() / top.sum())
    assert shares[0] < 0.15 and shares[1] > shares[0] + 0.15


def test_a_line_names_present_concepts_of_different_parts_and_not_follows_the_presence(focused, photos):
    one = focused.explain(photos[0])
    named = [one.concepts.index(name) for name in prediction_summary(one).partition("(")[2][:-1].split(", ")]
    assert len({one.parts[k] for k in named}) == 3 and (one.presence[0, named] > 0.5).all()
    assert concept_label(replace(one, presence=one.presence * 0.08), named[0]).startswith("not: ")


def test_with_the_context_taken_out_the_sums_stay_exact(small):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    network = ViTModel(ViTConfig(**sizes, image_size=48, patch_size=8), add_pooling_layer=False)
    model = cx.fit(small, backbone=network, image_size=48, epochs=3, options={"validation": 0, "preset": "local"})
    found = model.explain([photo.path for photo in small.samples[:4]])
    attended = model.attend(model.backbone(model.backbone.view.pixels(map(open_photo, found.photos))))
    pooled_first = attended.gate * model.part_reader.scores(model, attended.concept_logits)  # as in training
    torch.testing.assert_close(found.maps.sum(dim=(2, 3)), pooled_first, atol=1e-4, rtol=0)
    assert model.focus.context > 0 and model.colour.weight.any()


@pytest.mark.parametrize("limit", ["", "0"])
def test_colours_are_those_of_the_photo_whether_cached_or_not_and_cost_no_second_decoding(
    focused, small, monkeypatch, tmp_path, limit
):
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CONCEPT_XAI_CACHE_LIMIT", limit)
    photos = small.samples[:5]
    opened = Mock(wraps=Image.open)
    monkeypatch.setattr(Image, "open", opened)
    (cached,) = explain_samples(focused, photos)
    assert opened.call_count == len(photos)
    torch.testing.assert_close(cached.scores, focused.explain([p.path for p in photos]).scores, atol=0.02, rtol=0)


@given(st.integers(0, 10_000))
def test_the_histogram_of_pure_levels_is_numpys(seed):
    levels = torch.randint(4, (1, 3, 7, 14), generator=torch.Generator().manual_seed(seed))
    for column, found in enumerate(colour_histograms(levels / 3, 1, 2)[0]):
        patch = levels[0, :, :, 7 * column : 7 * column + 7].flatten(1).T.numpy()
        counts = np.histogramdd(patch, bins=4, range=[(0, 4)] * 3)[0].flatten()
        assert found.square().tolist() == pytest.approx(counts / 49, abs=2e-4)
