"""What every method promises."""

import json
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch import nn

import concept_xai as cx
from concept_xai.evaluation import evaluate
from concept_xai.photos import open_photo, to_pixels


def test_it_learns_the_classes(model, birds):
    assert isinstance(model, nn.Module) and isinstance(model, cx.Explainer)
    assert evaluate(model, birds).accuracy > 85


def test_maps_sum_to_scores(model, photos):
    explanation = model.explain(photos)
    assert explanation.has_map.all()
    torch.testing.assert_close(
        explanation.offset + explanation.maps.sum((2, 3)), explanation.scores, atol=1e-4, rtol=1e-5
    )


def test_contributions_sum_to_the_logits_of_the_forward_pass(model, photos):
    explanation = model.explain(photos)
    logits = model(model.backbone.view.pixels([open_photo(photo) for photo in photos]))
    torch.testing.assert_close(explanation.logits, logits, atol=1e-4, rtol=1e-5)
    for index, name in enumerate(explanation.classes):
        total = explanation.bias[index] + explanation.residual[:, index] + explanation.contributions(name).sum(1)
        torch.testing.assert_close(total, logits[:, index], atol=1e-4, rtol=1e-5)
    assert not explanation.residual.any()


def test_all_maps_come_from_one_forward_pass(model, photos):
    calls = []
    with model.backbone.network.register_forward_hook(lambda *call: calls.append(call[2].requires_grad)):
        model.explain(photos)
    assert calls == [False]


def test_the_peak_is_where_the_shown_map_is_highest(model, photos):
    for one in model.explain(photos):
        shown = one.geometry[0].map_to_photo(one.attention[0])
        for concept in (~one.peak[0, :, 0].isnan()).nonzero()[:, 0]:
            x, y = one.peak[0, concept].int()
            assert shown[concept, y, x] > 0.97 * shown[concept].max()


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
def test_what_is_no_photo_is_refused(model, given, message):
    with pytest.raises(cx.InputError, match=message):
        model.explain(given)


def test_explaining_in_training_mode_changes_nothing(model, photos):
    expected = model.explain(photos).logits
    try:
        assert torch.equal(model.train().explain(photos).logits, expected) and model.backbone.training
    finally:
        model.eval()


def test_a_moved_run_gives_the_same_outputs_without_the_cache(model, photos, tmp_path, monkeypatch):
    model.save(tmp_path / "run")
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "empty"))
    twin = cx.load((tmp_path / "run").rename(tmp_path / "moved"))
    before, after = model.explain(photos), twin.explain(photos)
    for name in ("logits", "scores", "presence", "maps", "attention"):
        assert torch.equal(getattr(before, name), getattr(after, name))
    assert (twin.options, twin.provenance, twin.vocabulary) == (model.options, model.provenance, model.vocabulary)
    assert not (tmp_path / "empty").exists()


def test_records_follow_the_contract(model, photos):
    for record in json.loads(json.dumps(model.explain(photos).records(), allow_nan=False)):
        assert list(record) == ["image", "prediction", "probability", "logit", "bias", "residual", "concepts"]
        assert list(record["concepts"][0]) == ["name", "part", "score", "presence", "contribution", "peak"]
        assert sorted(concept["name"] for concept in record["concepts"]) == sorted(model.concepts)
        shares = [concept["contribution"] for concept in record["concepts"]]
        assert shares == sorted(shares, reverse=True)
        assert record["bias"] + record["residual"] + sum(shares) == pytest.approx(record["logit"], abs=1e-4)


def test_a_concept_without_a_map_has_no_peak(model, photos):
    explanation = model.explain(photos[0])
    (record,) = replace(explanation, has_map=torch.zeros_like(explanation.has_map)).records()
    assert {concept["peak"] for concept in record["concepts"]} == {None}


def test_evidence_takes_the_place_of_scores(model, photos):
    explanation = model.explain(photos)
    evidence, weights = torch.rand(6, len(model.concepts), 4), torch.rand(len(model.classes), 1, 4)
    other = replace(explanation, evidence=evidence, weights=weights)
    torch.testing.assert_close(other[-1].contributions(2), evidence[-1:] @ weights[2, 0])


def test_one_seed_gives_one_model_and_leaves_the_callers_randomness_alone(model, small):
    state = torch.get_rng_state()
    first, again, other = (cx.fit(small, model.method, backbone="tiny-birds", epochs=2, seed=s) for s in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(weight, again.state_dict()[name]) for name, weight in first.state_dict().items())
    assert not torch.equal(first.head.weight, other.head.weight)
