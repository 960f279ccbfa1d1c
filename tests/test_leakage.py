"""No photo is scored whose copy or patient taught the model, and no split that we draw divides them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy.stats import binomtest

import concept_xai as cx
from concept_xai.data.splits import assign_folds
from concept_xai.data.tables import write_table
from concept_xai.metrics.bootstrap import share_interval
from concept_xai.teachers.clicks import ClicksTeacher
from concept_xai.training.planning import plan_fit

QUICK = {"backbone": "tiny-birds", "options": {"validation": 0}}


def save(photo, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    photo.save(path)


@pytest.fixture(scope="module")
def pictures(birds):
    return [Image.open(sample.path) for sample in birds.split("train")[::8]]


def test_copies_are_left_out_and_counted_by_fit_audit_and_compare(pictures, tmp_path, capsys):
    for n, photo in enumerate(pictures[:36]):
        save(photo, tmp_path / ("train" if n < 24 else "test") / "ab"[n % 2] / f"{n}.jpg")
    clean = cx.load_data(tmp_path)
    for n, photo in enumerate(pictures[:10]):
        save(photo.resize((200, 160)), tmp_path / ("val" if n < 3 else "test") / "ab"[n % 2] / f"copy {n}.jpg")
    data = cx.load_data(tmp_path)
    assert data.split("test") == clean.split("test") and not data.split("val")

    model = cx.fit(data, "black-box", **QUICK)
    assert "(24 train, 12 test, 10 left out)" in capsys.readouterr().out
    with_copies, without = (cx.audit(model, photos, sample=0) for photos in (data, clean))
    assert (with_copies.photos, with_copies.left_out) == (12, 7) and with_copies.metrics == without.metrics
    table = cx.compare(data, "black-box", seeds=1, **QUICK)
    assert table.photos == 12 and "a copy or their group: 7." in table.markdown()
    assert table.records()[0]["accuracy"] == pytest.approx(without.metrics["accuracy"].value)


@pytest.mark.parametrize("column", ["group", "patient_id", "eye_id"])
def test_a_patient_in_both_splits_is_not_scored(pictures, tmp_path, column):
    rows = []
    for n, photo in enumerate(pictures[:40]):
        save(photo, tmp_path / f"{n}.jpg")
        patient = {38: "0.0", 39: "001"}.get(n, n // 2)  # patients 0 and 1 again, as other sheets spell them
        rows.append((f"{n}.jpg", "ab"[n // 2 % 2], "train" if n < 28 else "test", patient))
    write_table(tmp_path / "list.csv", ["image", "class", "split", column], rows)
    data = cx.load_data(tmp_path / "list.csv")
    assert [sample.name for sample in data.split("test")] == [f"{n}.jpg" for n in range(28, 38)]
    found = cx.audit(cx.fit(data, "black-box", **QUICK), data, sample=0, by=column)
    assert (found.photos, found.left_out) == (10, 2)
    assert list(json.loads(json.dumps(found.record()))["by"][column]) == [f"group {n}" for n in range(1, 6)]


def test_no_split_that_we_draw_divides_the_exposures_of_one_object(pictures, tmp_path):
    for n, photo in enumerate(pictures[:30]):
        for k in range(3):
            shot = ImageEnhance.Brightness(photo.crop((k, k, 236 + k, 188 + k))).enhance(0.7 + 0.2 * k)
            save(shot, tmp_path / "ab"[n % 2] / f"{n}-{k}.jpg")
    data = cx.load_data(tmp_path)
    plan, folds = plan_fit(data, "black-box"), assign_folds(data.samples, 4)
    by_fold = [[sample for sample in data.samples if folds[sample.name] == fold] for fold in range(4)]
    for sides in ([plan.training, plan.validation, data.split("test")], by_fold):
        objects = [{sample.name.partition("-")[0] for sample in side} for side in sides]
        assert all(objects) and sum(map(len, objects)) == 30


def test_photos_from_a_fixed_camera_are_no_copies(pictures, tmp_path):
    rng = np.random.default_rng(0)
    for n in range(80):
        scene = np.asarray(pictures[n % 2]) + rng.normal(0, 6, (192, 240, 1))
        save(
            Image.fromarray(scene.clip(0, 255).astype(np.uint8)),
            tmp_path / ("train" if n < 60 else "test") / "ab"[n % 2] / f"{n}.jpg",
        )
    data = cx.load_data(tmp_path)
    assert len(data.split("test")) == 20 and len({sample.unit for sample in data.samples}) == 80


@pytest.mark.parametrize(("right", "count"), [(0, 8), (3, 3), (27, 30), (131, 150)])
def test_the_validation_interval_is_wilsons(right, count):
    wilson = binomtest(right, count).proportion_ci(method="wilson")
    assert share_interval(right / count, count) == pytest.approx(tuple(wilson), abs=1e-4)


def test_a_class_whose_photos_are_all_clicked_is_validated_without_its_clicks(birds, monkeypatch):
    rare = birds.classes[0]
    photos = [s for name in birds.classes[:3] for s in [s for s in birds.split("train") if s.class_name == name][:10]]
    marked = tuple(replace(s, marks=s.annotations if s.class_name == rare else ()) for s in photos)
    data = replace(birds, samples=marked).with_classes(birds.classes[:3])
    held = {s.name for s in plan_fit(data).validation if s.class_name == rare}
    assert len(held) == 1 and all(s.class_name != rare for s in plan_fit(data, options={"refit": False}).validation)

    taught, fit = [], ClicksTeacher.fit

    def spy(teacher, data, samples):
        taught.append({s.name for s in samples if s.marks})
        return fit(teacher, data, samples)

    monkeypatch.setattr(ClicksTeacher, "fit", spy)
    model = cx.fit(data, backbone="tiny-birds", epochs=1)
    assert taught[-1] - taught[-2] == held and len(taught[-1]) == 10
    assert len(model.provenance.trained_on) == 30


def test_fit_says_when_too_few_photos_validate(small, capsys):
    cx.fit(small, "black-box", backbone="tiny-birds")
    assert "(95% interval" in (printed := capsys.readouterr().out) and "too few to tell" in printed
