"""What every method promises."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import concept_xai as cx
from concept_xai.data.dataset import Mark
from concept_xai.data.images import to_pixels
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.views.plots import contribution_bars


@pytest.mark.parametrize("method", list(METHODS))
def test_the_contract(method, released):
    """It learns the classes, its sums are exact, it survives saving, and one seed gives one model."""
    assert cx.check_method(method).accuracy > (85 if method in released - {"labo", "sparse-cbm"} else 40)


def test_only_methods_that_say_so_go_around_the_concepts_or_lack_maps(model, photos, released):
    explanation = model.explain(photos)
    assert isinstance(model, nn.Module) and isinstance(model, cx.Explainer)
    if model.method in released:
        assert explanation.residual.any() == (model.method in ("pcbm-h", "black-box"))
        assert explanation.has_map.any() == (model.method not in ("labo", "sparse-cbm", "black-box"))
    assert explanation.unplaced.any() == (explanation.residual.any() or not explanation.has_map.all())


def test_every_explanation_can_be_shown(model, photos):
    explanation = model.explain(photos[0])
    assert explanation._repr_jpeg_().startswith(b"\xff\xd8")
    total = sum(bar.value for bar in contribution_bars(explanation, 6))
    assert total == pytest.approx(explanation.logits.max().item(), abs=1e-3)


def test_all_maps_come_from_one_forward_pass(model, photos):
    calls = []
    with model.backbone.network.register_forward_hook(lambda *call: calls.append(call[2].requires_grad)):
        model.explain(photos)
    assert calls == [False]


def test_the_peak_is_where_the_shown_map_is_highest(model, photos):
    for one in model.explain(photos):
        for concept in (~one.peak[0, :, 0].isnan()).nonzero()[:, 0]:
            shown, (x, y) = one.geometry[0].map_to_photo(one.attention[0, concept]), one.peak[0, concept].int()
            assert shown[y, x] > 0.97 * shown.max()


def test_paths_images_and_tensors_give_the_same(model, photos):
    expected = model.explain(photos).logits
    images = [Image.open(photo) for photo in photos]
    pixels = to_pixels(images)
    for given in ([str(photo) for photo in photos], iter(images), pixels, list((pixels * 255).round().byte())):
        assert torch.equal(model.explain(given).logits, expected)
    for given in (photos[0], str(photos[0]), images[0], pixels[0]):
        torch.testing.assert_close(model.explain(given).logits, expected[:1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [([], "no photo"), (torch.randn(3, 8, 8) * 9, "0 to 1"), (torch.rand(8, 8, 3), "shape"), (3, "not int")],
)
def test_what_is_no_photo_is_refused(focused, given, message):
    with pytest.raises(cx.InputError, match=message):
        focused.explain(given)


def test_explaining_in_training_mode_changes_nothing(model, photos):
    expected = model.explain(photos).logits
    try:
        assert torch.equal(model.train().explain(photos).logits, expected) and model.backbone.training
    finally:
        model.eval()


def test_a_moved_run_gives_the_same_outputs_without_the_cache(model, photos, tmp_path, monkeypatch):
    model.save(tmp_path / "run")
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "empty"))
    loaded = cx.load((tmp_path / "run").rename(tmp_path / "moved"))
    before, after = model.explain(photos), loaded.explain(photos)
    for name in ("logits", "scores", "presence", "maps", "attention"):
        assert torch.equal(getattr(before, name), getattr(after, name))
    assert loaded.options == replace(model.options, clip_model=Path(model.options.clip_model).name)
    assert (loaded.provenance, loaded.vocabulary) == (model.provenance, model.vocabulary)
    assert not (tmp_path / "empty").exists()


def test_records_follow_the_contract(model, photos):
    for record in json.loads(json.dumps(model.explain(photos).records(), allow_nan=False)):
        assert list(record) == [
            "image",
            "prediction",
            "probability",
            "logit",
            "bias",
            "residual",
            "unfamiliar",
            "abnormal",
            "review",
            "concepts",
        ]
        assert all(
            list(c) == ["name", "part", "score", "presence", "contribution", "peak", "regions"]
            for c in record["concepts"]
        )
        assert sorted(concept["name"] for concept in record["concepts"]) == sorted(model.concepts)
        shares = [concept["contribution"] for concept in record["concepts"]]
        assert shares == sorted(shares, reverse=True)
        assert record["bias"] + record["residual"] + sum(shares) == pytest.approx(record["logit"], abs=1e-4, rel=1e-6)


def test_a_concept_without_a_map_has_no_peak(focused, photos):
    explanation = focused.explain(photos[0])
    (record,) = replace(explanation, has_map=torch.zeros_like(explanation.has_map)).records()
    assert {concept["peak"] for concept in record["concepts"]} == {None}


@pytest.mark.parametrize("teacher", ["clip", "clicks"])
@pytest.mark.parametrize("method", list(METHODS))
@pytest.mark.usefixtures("brief_heads")
def test_test_photos_play_no_part_and_the_callers_randomness_is_left_alone(method, teacher, small):
    wrong = {
        "path": Path("gone.jpg"),
        "digest": "00",
        "marks": (Mark("beak", point=(99, 99)),),
        "labels": {"red beak": True},
    }
    spoilt = replace(small, samples=tuple(replace(s, **wrong) if s.split == "test" else s for s in small.samples))
    settings = {
        "teacher": teacher,
        "backbone": "tiny-birds",
        "epochs": 1,
        "options": {"clip_model": tiny_clip(), "names_model": tiny_clip()},
    }
    state = torch.get_rng_state()
    first, second = (cx.fit(data, method, **settings).state_dict() for data in (small, spoilt))
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(weight, second[name]) for name, weight in first.items())


def test_another_seed_gives_another_model(small):
    first, other = (cx.fit(small, backbone="tiny-birds", epochs=2, seed=seed) for seed in (1, 2))
    assert not torch.equal(first.head.weight, other.head.weight)
