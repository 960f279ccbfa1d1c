"""Augmentation, callbacks and the history of a fit."""

import io
import sys
from dataclasses import replace

import pytest
import torch
from torchvision.transforms import v2

import concept_xai as cx
from concept_xai.core.batches import follow, follow_points
from concept_xai.core.options import AUGMENTATIONS, Options
from concept_xai.datasets.leaves_and_cells import leaves_folder
from concept_xai.training.augmentation import Augmentation
from concept_xai.training.evaluation import evaluate
from concept_xai.training.extraction import fit_with_data
from concept_xai.utils.messages import progress

TRANSFORMS = [
    v2.RandomVerticalFlip(),
    v2.RandomRotation(180),
    v2.RandomResizedCrop(50, scale=(0.6, 1)),
    v2.Compose([v2.RandomPerspective(0.3, 1), v2.ToDtype(torch.float32, scale=True)]),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_a_map_lands_where_its_spot_does(transform):
    view = torch.zeros(3, 64, 96, dtype=torch.uint8)
    view[:, 20:28, 56:64] = 255
    spot = torch.nn.functional.avg_pool2d(view[:1].float(), 4).view(1, -1, 1)

    def centre(picture):
        shares = [picture.sum(dim=1 - axis) / picture.sum() for axis in (0, 1)]
        return [(own @ (torch.arange(len(own)) + 0.5)).item() / len(own) for own in shares]

    for seed in range(6):
        altered, origins = Augmentation(transform, 1, follow=True).apply(view, seed)
        moved = follow(spot, origins[None], (16, 24)).view(16, 24)
        assert centre(moved) == pytest.approx(centre(altered[0].float()), abs=0.02)  # a third of a cell


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_a_point_lands_on_the_patch_of_its_spot_or_leaves_the_view(name):
    augmentation, outcomes = Augmentation.of(Options(augment=name), None, finetune=True, follow=False), set()
    for seed, (x, y) in enumerate(torch.randint(3, 109, (12, 2), generator=torch.Generator().manual_seed(0)).tolist()):
        view = torch.zeros(3, 112, 112, dtype=torch.uint8)
        view[:, y - 1 : y + 1, x - 1 : x + 1] = 255
        altered, origins = augmentation.apply(view, seed)
        (moved,), (in_view,) = follow_points(torch.tensor([[x, y]]) / 112, origins, 7)
        spot = (altered[0] > 100).nonzero().float().flip(1) + 0.5
        if len(spot) >= 3:
            assert in_view and (112 * moved - spot.mean(dim=0)).abs().max() < 4  # a quarter of a patch
        outcomes.add((bool(in_view), len(spot) > 0))
    assert (True, True) in outcomes and (name != "resized-crop" or (False, False) in outcomes)


def test_a_flipped_batch_has_the_features_and_the_places_of_the_mirror_image(small):
    model, train_data = fit_with_data(small, "focused", backbone="tiny-birds", options={"augment": "flip", "epochs": 1})
    photos = train_data.training[:3]
    plain, flipped = train_data.batch(photos, step=0), train_data.batch(photos, step=1)
    pixels = model.backbone.view.pixels([small.to_torch()[n][0] for n in range(3)])
    torch.testing.assert_close(flipped.features.grid, model.backbone(pixels.flip(3)).grid, atol=0.02, rtol=0.01)
    places = [batch.teacher.places(photos).unflatten(1, batch.features.grid.shape[1:3]) for batch in (plain, flipped)]
    torch.testing.assert_close(places[1], places[0].flip(2), atol=0.01, rtol=0)


def test_a_model_that_trained_upside_down_points_at_birds_that_are(birds, tmp_path):
    def turned(photo):
        path, height = tmp_path / f"{photo.digest}.png", photo.size[1]
        v2.functional.vertical_flip(birds.to_torch("test")[birds.split("test").index(photo)][0]).save(path)
        marks = (replace(m, point=(m.point[0], height - m.point[1])) for m in photo.annotations if m.point)
        return replace(photo, path=path, annotations=tuple(marks))

    judged = replace(birds, samples=tuple(map(turned, birds.split("test")[::3])))
    options = {"validation": 0, "augment_copies": 1}
    plain, augmented = (
        evaluate(cx.fit(birds, backbone="tiny-birds", epochs=4, augment=augment, options=options), judged)
        for augment in (None, v2.RandomVerticalFlip(1))
    )
    assert augmented.pointing > plain.pointing + 10


def test_the_marks_of_findings_follow(leaves):
    data = cx.load_data(leaves_folder() / "images", **{n: leaves_folder() / f"{n}.csv" for n in ("concepts", "clicks")})
    model, train_data = fit_with_data(data, "focused", backbone="tiny-birds", options={"augment": "flip", "epochs": 6})
    flipped = train_data.batch([photo for photo in train_data.training if photo.marks], step=1)
    assert model.losses(flipped)["marks"] < model.losses(replace(flipped, origins=None))["marks"] / 2


def test_fine_tuning_draws_afresh_and_repeats_with_its_seed(small):
    seen = []

    def noting(*inputs):
        seen.append(torch.rand(()).item())
        return inputs

    settings = {"backbone": "tiny-birds", "finetune": True, "epochs": 2, "options": {"validation": 0}}
    for _ in range(2):
        cx.fit(small, augment=noting, **settings)
    assert len(set(seen)) == 2 * len(small.split("train")) == len(seen) // 2


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("flop", "Choose from"),
        ("own", "no transform"),
        (v2.RandAugment(), "takes masks"),
        (v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]), "normalis"),
    ],
)
def test_a_bad_augmentation_is_named(small, augment, message):
    with pytest.raises(cx.InputError, match=message):
        cx.fit(small, backbone="tiny-birds", epochs=1, augment=augment)


def test_callbacks_get_each_epoch_and_the_history_is_that_of_the_kept_model(small, tmp_path):
    records = []
    model = cx.fit(small, backbone="tiny-birds", epochs=2, callbacks=[records.append, lambda _: torch.rand(9)])
    assert [(record["refit"], record["epoch"], "validation" in record) for record in records] == [
        (0, 1, True),
        (0, 2, True),
        (1, 1, False),
        (1, 2, False),
    ]
    alone = cx.fit(small, backbone="tiny-birds", epochs=2, options={"validation": 0})
    model.save(tmp_path / "run")
    assert cx.load(tmp_path / "run").history.equals(alone.history)
    assert model.history["class"].tolist() == [record["class"] for record in records[2:]]
    shown = cx.plot_history(model).axes[1].lines[0].get_ydata()
    assert list(shown) == [record["validation"] for record in records[:2]]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_bar_is_drawn_only_where_someone_looks(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert isinstance(progress([1, 2], "Counting"), list) != is_terminal
