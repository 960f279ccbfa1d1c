"""The focused model's concepts need their part."""

import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn

import concept_xai as cx
from concept_xai.core.reasons import concept_label
from concept_xai.data.dataset import Concept, Mark
from concept_xai.data.tables import write_table
from concept_xai.methods import pooling

STORED = Path(__file__).parent / "stored"
SPOTS = {"healthy": None, "rust": (200, 60, 30), "mildew": (240, 220, 60)}


def write_leaves(folder):
    """Generated leaves, with two spots unless they are healthy. Four of each kind are clicked."""
    rng, clicks = random.Random(0), []
    for name, colour in SPOTS.items():
        (folder / "leaves" / name).mkdir(parents=True)
        for number in range(30):
            draw = ImageDraw.Draw(leaf := Image.new("RGB", (96, 96), (rng.randint(90, 160),) * 3))
            draw.ellipse((2, 10, 94, 86), (rng.randint(30, 70), rng.randint(110, 170), 60))
            for left in (20, 58) if colour else ():
                draw.circle(spot := (left + rng.uniform(0, 18), rng.uniform(32, 64)), 7, colour)
                if number < 4:
                    clicks.append((f"{name}/{number}.png", "spot", *spot))
            leaf.save(folder / "leaves" / name / f"{number}.png")
    write_table(folder / "clicks.csv", ["image", "part", "x", "y"], clicks)
    (folder / "concepts.csv").write_text(
        "class,concept,part,finding\nrust,red spot,spot,no\nmildew,yellow spot,spot,no"
    )
    return cx.load_data(folder / "leaves", concepts=folder / "concepts.csv", clicks=folder / "clicks.csv")


def fit(data, epochs, backbone="tiny-birds"):
    return cx.fit(data, backbone=backbone, epochs=epochs, options={"validation": 0})


def test_a_healthy_leaf_gives_no_evidence_and_no_peak(tmp_path):
    torch.manual_seed(0)
    leaves, colours = write_leaves(tmp_path), nn.Sequential(nn.AvgPool2d(14), nn.Conv2d(3, 32, 1), nn.ReLU())
    photos = leaves.split("test")
    found = fit(leaves, 60, colours).explain([photo.path for photo in photos])
    healthy = torch.tensor([photo.class_name == "healthy" for photo in photos])
    assert torch.equal(found.predictions, leaves.class_indices(photos))
    assert torch.equal(found.peak.isnan().flatten(1).all(dim=1), healthy)
    assert not any(part[healthy].any() for part in (found.scores, found.presence, found.maps, found.contributions()))
    assert torch.equal(found.presence > 0.5, leaves.truth(photos) == 1)

    one = found[int(healthy.int().argmax())]
    assert one.probabilities.max() > 0.5
    assert concept_label(one, 0) == "red spot (not seen)" and one._repr_jpeg_()
    assert [concept["peak"] for concept in one.records()[0]["concepts"]] == [None, None]
    assert one.classes[one.intervene({"red spot": True}).predictions[0]] == "rust"


def test_a_teacher_that_points_at_random_does_not_shut_the_gates(small):
    rng = random.Random(0)
    parts = sorted({concept.part for concept in small.concepts})

    def anywhere():
        return tuple(Mark(part, point=(rng.uniform(30, 210), rng.uniform(6, 186))) for part in parts)

    data = replace(small, samples=tuple(replace(photo, marks=anywhere()) for photo in small.samples))
    found = fit(data, epochs=10).explain([photo.path for photo in small.split("train")])
    assert found.attention.sum(dim=(2, 3)).mean() > 0.9


def test_concepts_share_the_map_of_their_part_and_one_without_a_part_is_never_hidden(small):
    concepts = tuple(replace(c, part=None) if c.part == "tail" else c for c in small.concepts)
    model = fit(replace(small, concepts=concepts), epochs=30)
    found = model.explain([small.samples[0].path, Image.new("RGB", (96, 96), "grey")])
    for k, part in enumerate(found.parts):
        same = (found.attention[0] == found.attention[0, k]).flatten(1).all(dim=1)
        assert same.tolist() == [j == k or (part is not None and part == other) for j, other in enumerate(found.parts)]
    gates, loose = found.attention[1].sum(dim=(1, 2)), torch.tensor([part is None for part in found.parts])
    assert gates[loose].tolist() == pytest.approx([1] * 6, abs=1e-4) and gates[~loose].min() == 0


def test_a_gate_asks_for_the_part_and_not_for_the_concept(focused, birds):
    photos = birds.split("test")[::5]
    gates = focused.explain([photo.path for photo in photos]).attention.sum(dim=(2, 3))
    assert gates[birds.truth(photos) == 0].mean() > 0.9


def test_a_run_of_the_first_version_has_a_map_for_each_concept_and_no_gates():
    found = cx.load(STORED / "format-1/focused").explain(STORED / "bird.png")
    assert len(found.attention[0].unique(dim=0)) == len(found.concepts)
    assert torch.allclose(found.presence, found.scores.sigmoid())


def test_parts_findings_and_attributes_in_one_model(small, tmp_path):
    def of_its_kind(concept):
        if concept.part == "tail":
            return replace(concept, finding=True)
        return replace(concept, attribute="crown") if concept.name in ("red crown", "blue crown") else concept

    model = fit(replace(small, concepts=tuple(map(of_its_kind, small.concepts))), epochs=3)
    assert {"class", "concept", "place", "sight", "finding", "attribute"} <= set(model.provenance.history[-1])
    found = model.explain([photo.path for photo in small.samples[:4]])
    values = [attribute is not None for attribute in found.attributes]
    gates = found.attention[:, values].sum(dim=(2, 3))
    assert torch.allclose(found.presence[:, values].sum(dim=1), gates[:, 0], atol=1e-5)
    assert torch.allclose(found.presence[:, found.findings], found.scores[:, found.findings].sigmoid())
    assert torch.allclose(found.bias + found.scores @ found.weights.T, found.logits, atol=1e-4)
    model.save(tmp_path / "run")
    assert cx.load(tmp_path / "run").explain(found.photos).records() == found.records()


def test_dropping_parts_in_training_does_not_leave_the_model_unsure_of_whole_photos(birds):
    model = cx.fit(birds, backbone="tiny-birds", epochs=6, options={"validation": 0, "part_dropout": 0.8})
    photos = birds.split("test")[::3]
    found = model.explain([photo.path for photo in photos])
    right = found.predictions == birds.class_indices(photos)
    assert abs(found.probabilities.amax(dim=1).mean() - right.float().mean()) < 0.025


def test_parts_that_are_pooled_once_give_the_model_of_parts_that_are_pooled_in_each_step(small, monkeypatch):
    once = cx.fit(small, backbone="tiny-birds", epochs=3)
    monkeypatch.setattr(pooling, "_POOLED_BYTES", 0)
    each_step = cx.fit(small, backbone="tiny-birds", epochs=3)
    torch.testing.assert_close(once.trained_weights(), each_step.trained_weights(), atol=1e-3, rtol=1e-3)
    for ours, theirs in zip(*(m.provenance.validation_history for m in (once, each_step)), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_attention_is_kept_only_where_the_teacher_places_every_map_on_unaltered_photos(small):
    def moves(data, **options):
        options["validation"] = 0
        short, long = (cx.fit(data, backbone="tiny-birds", epochs=n, options=options) for n in (1, 2))
        return not torch.equal(short.focus.where.weight, long.focus.where.weight)

    partless = replace(small, concepts=(*small.concepts, Concept("in flight", classes=small.classes[:3])))
    assert not moves(small) and moves(small, attention_first=False) and moves(partless)
    assert moves(small, augment="flip")


def test_a_part_that_is_rare_in_the_sample_is_learnt_from_all_photos(birds, monkeypatch):
    def losses(step):
        """With the tail marked on one in `step` photos."""
        marks = ((s, [m for m in s.annotations if m.part != "tail" or n % step == 0]) for n, s in enumerate(photos))
        data = replace(birds, samples=tuple(replace(s, marks=tuple(own)) for s, own in marks))
        return set(fit(data, epochs=1).history)

    photos = birds.split("train")[::4]
    monkeypatch.setattr(pooling, "_SAMPLED_NUMBERS", 0)
    assert losses(7) - losses(1) == {"place"}
