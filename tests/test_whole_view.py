"""A bird at the edge of a wide photo."""

from pathlib import Path

import pytest
import torch
from PIL import Image

import concept_xai as cx
from concept_xai.clicking.session import ClickSession
from concept_xai.data.geometry import PADDING
from concept_xai.data.tables import write_table
from concept_xai.datasets.subsets import first_photos
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.views.plots import view_with_map

SHIFT = 240


def widened(birds, folder, each):
    """Each picture becomes the right half of one that is twice as wide."""
    rows = []
    for sample in first_photos(birds.samples, **each):
        (folder / sample.name).parent.mkdir(parents=True, exist_ok=True)
        wide = Image.new("RGB", (2 * SHIFT, 192), "ivory")
        wide.paste(Image.open(sample.path), (SHIFT, 0))
        wide.save(folder / sample.name, quality=95)
        rows += [(sample.name, m.part, m.point[0] + SHIFT, m.point[1]) for m in sample.annotations if m.point]
    write_table(folder / "clicks.csv", ["image", "part", "x", "y"], rows)
    table = [(name, c.name, c.part) for c in birds.concepts for name in c.classes]
    write_table(folder / "concepts.csv", ["class", "concept", "part"], table)
    return cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / "clicks.csv")


@pytest.fixture(scope="module")
def wide(birds, tmp_path_factory):
    return widened(birds, tmp_path_factory.mktemp("wide"), {"train": 5, "test": 2})


@pytest.fixture(scope="module")
def whole(wide):
    return cx.fit(wide, view="whole", backbone="tiny-birds", image_size=240, epochs=30, options={"validation": 0})


def test_the_centre_square_says_what_it_loses(wide, capsys):
    cx.fit(wide, backbone="tiny-birds", epochs=1, view="centre")
    output, errors = capsys.readouterr()
    assert "without 60% of an average photo" in output and "marks lie outside the centre square" in errors


def test_the_whole_view_finds_the_parts_and_the_audit_follows_it(whole, wide):
    metrics = cx.audit(whole, wide, sample=3, training_sample=0, square=24).record()["metrics"]
    assert metrics["accuracy"]["value"] > 70 and metrics["pointing"]["value"] > 60 and metrics["pointing"]["n"] == 24
    assert metrics["inclusion"]["value"] > 60 and metrics["peaks_on_object"]["value"] > 80
    assert metrics["deletion_difference"]["value"] > 2 * abs(metrics["deletion_difference"]["controls"]["far_part"])


def test_a_run_keeps_its_view_and_every_picture_shows_it(whole, wide, tmp_path):
    whole.save(tmp_path / "run")
    photos = [sample.path for sample in wide.split("test")[:2]]
    explanation = cx.load(tmp_path / "run").explain(photos)
    assert torch.equal(explanation.logits, whole.explain(photos).logits)
    assert explanation.geometry[0].window == (0, -144, 480, 336)
    assert "sees the whole of each photo" in explanation.html()
    (example, *_), *_ = cx.top_examples(whole, photos, 1).examples.values()
    assert example.picture().tobytes() == view_with_map(example.path, example.attention, whole=True).tobytes()
    assert tuple(cx.plot_patches(explanation).axes[0].images[0].get_array()[0, 0]) == PADDING


@pytest.mark.parametrize(("method", "more"), [("vlg-cbm", {}), ("labo", {}), ("cbm", {"finetune": True})])
def test_training_sees_what_explaining_does(wide, method, more):
    few = wide.with_classes(wide.classes[:2])
    options = {"clip_model": tiny_clip(), "refit": False}
    model = cx.fit(few, method, view="whole", backbone="tiny-birds", epochs=2, options=options, **more)
    held = [sample for sample in few.samples if sample.digest in model.provenance.validated_on]
    loss = torch.nn.functional.cross_entropy(model.explain([s.path for s in held]).logits, few.class_indices(held))
    noted = [row["validation loss"] for row in model.provenance.history if "validation loss" in row]
    assert model.backbone.view.whole and (not noted or loss.item() == pytest.approx(noted[-1], abs=0.01))


def test_the_click_tool_dims_nothing(wide, tmp_path):
    state = ClickSession(wide, Path(tmp_path, "clicks.csv"), 2, "tiny-birds", "cpu", view="whole").reply({})
    assert state["photo"]["window"] == (0, -0.75, 1, 1.75)
