"""What a fit learns from, and what it does not."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.utils.class_weight import compute_sample_weight

import concept_xai as cx
from concept_xai.backbones.backbone import weights_digest
from concept_xai.data.dataset import Mark
from concept_xai.data.tables import write_table
from concept_xai.datasets.synthetic_dataset import example_birds, example_folder, read_birds
from concept_xai.methods.focused import Focused
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training import loop
from concept_xai.training.evaluation import evaluate
from concept_xai.training.planning import plan_fit


def quick(data, *arguments, **settings):
    return cx.fit(data, *arguments, **{"backbone": "tiny-birds", "epochs": 2, **settings})


def same_weights(first, second):
    return all(torch.equal(weight, second.state_dict()[name]) for name, weight in first.state_dict().items())


@pytest.mark.parametrize("teacher", ["clip", "clicks", "annotations"])
def test_the_focused_model_points_with_any_teacher(teacher, birds):
    data, options = example_birds(clicks=teacher == "clicks"), {"refit": False, "clip_model": tiny_clip()}
    result = evaluate(cx.fit(data, "focused", teacher=teacher, backbone="tiny-birds", options=options), birds)
    assert result.accuracy > 90 and result.pointing > 80 and result.swapped < 30 and result.centre < 20


@pytest.mark.parametrize("method", ["focused", "lcbm"])
def test_the_defaults_suit_a_handful_of_photos(method, birds):
    few = replace(birds, samples=tuple(s for s in birds.samples if s.split == "test" or int(s.path.stem) < 4))
    assert evaluate(cx.fit(few, method, backbone="tiny-birds", options={"validation": 0}), birds).accuracy > 85


def test_boxes_on_a_few_photos_teach_as_clicks_do(birds, tmp_path):
    rows = (example_folder() / "truth/boxes.csv").read_text().splitlines()[: 1 + 20 * 5]
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    data = cx.load_data(
        example_folder() / "images", concepts=example_folder() / "concepts.csv", regions=tmp_path / "boxes.csv"
    )
    model = cx.fit(data, backbone="tiny-birds", options={"refit": False})
    assert model.provenance.teacher == "clicks" and evaluate(model, birds).pointing > 70


def test_masks_teach_what_their_boxes_do(bird_folder):
    with open("truth/boxes.csv") as file:
        rows = list(csv.reader(file))[1:]
    for index, (_, _, *box) in enumerate(rows):
        x1, y1, x2, y2 = map(int, box)
        ImageDraw.Draw(mask := Image.new("L", (240, 192))).rectangle((x1, y1, x2 - 1, y2 - 1), 1)
        mask.save(f"truth/{index}.png")
    write_table(Path("truth/masks.csv"), ["image", "part", "mask"], [(*r[:2], f"{i}.png") for i, r in enumerate(rows)])
    by_box, by_mask = (
        quick(cx.load_data("images", concepts="concepts.csv", regions=f"truth/{name}.csv"))
        for name in ("boxes", "masks")
    )
    assert by_mask.provenance.teacher == "annotations"
    torch.testing.assert_close(by_mask.focus.where.weight, by_box.focus.where.weight, atol=1e-3, rtol=0)


@pytest.mark.parametrize("teacher", ["clicks", "annotations"])
def test_with_clicks_no_other_point_is_used(teacher, bird_folder, small):
    assert same_weights(quick(read_birds(bird_folder), teacher=teacher), quick(small, teacher=teacher))


def test_marks_on_test_photos_do_not_reach_the_annotation_teacher(small):
    wrong = {"path": Path("gone.jpg"), "digest": "00", "marks": (Mark("beak", point=(99, 99)),)}
    spoilt = replace(small, samples=tuple(replace(s, **wrong) if s.split == "test" else s for s in small.samples))
    assert same_weights(quick(small, teacher="annotations"), quick(spoilt, teacher="annotations"))


def test_the_users_validation_split_is_never_trained_on(bird_folder):
    Path("images/test").rename("images/val")
    data = cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv")
    provenance = quick(data).provenance
    assert set(provenance.validated_on) == {sample.digest for sample in data.split("val")}
    assert set(provenance.trained_on) == {sample.digest for sample in data.split("train")}


@pytest.mark.parametrize(("watch", "best"), [("accuracy", 1), ("loss", 0)])
def test_early_stopping_goes_back_to_the_best_epoch(small, monkeypatch, watch, best):
    script, weights = iter([10, 50, 40, 30, 99]), []

    def scripted(model, _):
        weights.append(model.head.weight.clone())
        return dict.fromkeys(["validation", "validation loss"], next(script))

    monkeypatch.setattr(loop, "validate", scripted)
    model = quick(small, "lcbm", epochs=9, options={"patience": 2, "refit": False, "watch": watch})
    assert (len(model.history), len(model.provenance.validation_history)) == (best + 1, best + 3)
    assert torch.equal(model.head.weight, weights[best])


def test_a_refit_starts_from_the_pretrained_backbone(small):
    class Noting(Focused):
        method = "noting"

        def on_fit_start(self, train_data):
            starts.append(weights_digest(self.backbone))
            super().on_fit_start(train_data)

    starts = []
    model = quick(small, Noting, finetune=True, options={"refit": True})
    assert starts[0] == starts[1] != weights_digest(model.backbone)


def test_balance_weights_classes_as_scikit_learn_does(small):
    class Noting(Focused):
        method = "noting"

        def losses(self, batch):
            batches.append(batch)
            return super().losses(batch)

    batches = []
    uneven = replace(small, samples=tuple(s for s in small.samples if "red" in s.name or "000" in s.name))
    quick(uneven, Noting, balance=True, epochs=1, options={"validation": 0})
    (batch,) = batches
    assert batch.sample_weight.tolist() == pytest.approx(compute_sample_weight("balanced", batch.classes).tolist())


def test_labels_overrule_the_class_table(bird_folder):
    data = cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv")
    rows = [(s.name, "red crown", int(not s.class_name.startswith("red"))) for s in data.samples]
    write_table(Path("labels.csv"), ["image", "concept", "present"], rows)
    data = cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv", labels="labels.csv")
    samples = data.split("train")
    model = quick(data, epochs=40, options={"sight_weight": 0})  # a gate may half shut on a part that is there
    present = model.explain([sample.path for sample in samples]).presence[:, 0] > 0.5
    assert present.tolist() == [not sample.class_name.startswith("red") for sample in samples]


def test_a_loss_that_is_not_finite_stops_the_fit(small):
    with pytest.raises(cx.InputError, match=r"loss is (nan|inf) at step \d of epoch.*Lower the learning rate"):
        quick(small, epochs=9, options={"learning_rate": 1e30})
    with pytest.raises(cx.InputError, match="sight loss is inf before any training"):
        quick(small, options={"sight_weight": 1e39})
    with pytest.raises(cx.InputError, match="not numbers"):  # the only step is the last, and no loss follows it
        quick(small, epochs=1, options={"learning_rate": 1e30, "batch_size": 64})


@pytest.mark.parametrize(
    ("clicks", "method", "teacher", "expected"),
    [
        (None, None, None, ("focused", "names")),
        ("clicks.csv", None, None, ("focused", "clicks")),
        ("truth/points.csv", None, None, ("focused", "annotations")),
        ("clicks.csv", "lcbm", None, ("lcbm", "clicks")),
        ("clicks.csv", None, "clip", ("lcbm", "clip")),
        (None, "focused", None, ("focused", "names")),
    ],
)
def test_what_the_user_has_decides(bird_folder, clicks, method, teacher, expected):
    plan = plan_fit(cx.load_data("images", concepts="concepts.csv", clicks=clicks), method, teacher=teacher)
    assert (plan.method, plan.teacher.name) == expected
