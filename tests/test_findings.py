"""Findings in many places, on generated leaves: the view, the regions, the marks and the audit."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import concept_xai as cx
from concept_xai.backbones.sources import load_backbone
from concept_xai.core.reasons import prediction_summary
from concept_xai.core.regions import find_regions
from concept_xai.data.dataset import Mark
from concept_xai.data.marks import finding_parts, marked_places
from concept_xai.datasets.leaves_and_cells import leaves_folder
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.planning import plan_fit
from concept_xai.training.view_choice import choose_view

LEAF = "train/rust/000.jpg"


def load(folder=None, **tables):
    folder = folder or leaves_folder()
    return cx.load_data(folder / "images", **{k: folder / v for k, v in {"concepts": "concepts.csv", **tables}.items()})


def fit(data, method=None, epochs=30, options=None, **settings):
    options = {"validation": 0, "batch_size": 12, **(options or {})}
    return cx.fit(data, method, backbone="tiny-birds", epochs=epochs, options=options, **settings)


@pytest.fixture(scope="module")
def boxed():
    return load(regions="boxes.csv")


@pytest.fixture(scope="module")
def explained(leaf_model, boxed):
    return leaf_model.explain([sample.path for sample in boxed.split("test")])


@pytest.fixture
def leaves(tmp_path):
    return Path(shutil.copytree(leaves_folder(), tmp_path / "leaves"))


def holds(box, mark):
    return box[0] <= (mark.box[0] + mark.box[2]) / 2 <= box[2] and box[1] <= (mark.box[1] + mark.box[3]) / 2 <= box[3]


def test_each_spot_is_a_region_of_its_own_concept(explained, boxed):
    found, false = [], []
    for record, sample in zip(explained.records(), boxed.split("test"), strict=True):
        regions = {concept["name"]: concept["regions"] for concept in record["concepts"]}
        found += [any(holds(r["box"], mark) for r in regions[mark.concept]) for mark in sample.marks]
        for name, own in regions.items():
            false += [not any(holds(r["box"], m) for m in sample.marks if m.concept == name) for r in own]
            assert all(set(r) == {"box", "peak", "area", "presence"} and 0.5 < r["presence"] <= 1 for r in own)
    assert len(found) > 80 and np.mean(found) > 0.9 and np.mean(false) < 0.1
    assert (explained.predictions == boxed.class_indices(boxed.split("test"))).float().mean() > 0.9


def test_the_sums_hold_and_a_leaf_is_healthy_because_nothing_is_there(explained):
    assert torch.allclose(explained.offset + explained.maps.sum(dim=(2, 3)), explained.scores, atol=1e-4)
    healthy = explained.classes.index("healthy")
    assert (explained.intervene(dict.fromkeys(explained.concepts, False)).predictions == healthy).all()
    assert (explained.contributions()[explained.predictions == healthy] > 0).all()
    assert not any(any(own) for own in explained.intervene(dict.fromkeys(explained.concepts, False)).regions)


def test_a_class_without_concepts_also_follows_an_intervention_on_a_plain_part(leaves):
    rows = (leaves / "concepts.csv").read_text().splitlines()
    (leaves / "concepts.csv").write_text("\n".join([f"{rows[0]},finding", *(f"{row},no" for row in rows[1:])]))
    model = fit(data := load(leaves, clicks="clicks.csv"), epochs=10)
    changed = model.intervene([s.path for s in data.split("test")], dict.fromkeys(model.concepts, False))
    assert not any(changed.findings) and {changed.classes[k] for k in changed.predictions} == {"healthy"}


def test_a_run_keeps_its_shape_its_findings_and_what_is_familiar(leaf_model, explained, photos, tmp_path):
    leaf_model.save(tmp_path / "run")
    loaded = cx.load(tmp_path / "run")
    assert loaded.explain(explained.photos).records() == explained.records()
    assert explained.attention.shape[2:] == (16, 32) and explained.geometry[0].window == (0, 0, 256, 128)
    assert sum(explained.unfamiliar) <= 4 and all(record["unfamiliar"] for record in loaded.explain(photos).records())
    assert "unfamiliar" in prediction_summary(loaded.explain(photos[0]))
    stored = Path(__file__).parent / "stored"
    assert cx.load(stored / "format-4/focused").explain(photos[0]).records()[0]["unfamiliar"] is None


@pytest.mark.parametrize(
    ("settings", "shape", "whole"), [({"view": "centre"}, (12, 12), False), ({"image_size": 64}, (8, 16), True)]
)
def test_a_named_view_or_size_is_kept(settings, shape, whole):
    data = load(clicks="clicks.csv")
    one = fit(data, epochs=1, **settings).explain(data.samples[0].path)
    assert (one.attention.shape[2:], one.geometry[0].whole) == (shape, whole)


@pytest.mark.parametrize(("tables", "teacher"), [({}, "names"), ({"labels": "labels.csv"}, "")])
def test_findings_without_marks_or_a_table_are_left_to_their_labels_or_else_their_names(leaves, tables, teacher):
    (leaves / "concepts.csv").write_text("concept,finding\nrust spot,yes\nblight spot,yes")
    model = fit(load(leaves, **tables), epochs=1, options={"names_model": tiny_clip(), "names_photos": 12})
    one = model.explain(leaves / "images" / LEAF)
    assert model.provenance.teacher == teacher and all(one.findings) and one.abnormal is None


def test_large_regions_need_no_more_patches(boxed):
    data, backbone = plan_fit(boxed).data, load_backbone("tiny-birds")
    large = [replace(s, marks=(Mark("lesion", box=(0, 0, 60, 60)),)) for s in data.samples]
    views = [choose_view(data, photos, whole=True) for photos in (data.samples, large)]
    assert [view.apply(backbone).cells for view in views] == [(16, 32), (12, 24)]


def test_what_counts_as_a_finding(birds, leaves):
    assert not finding_parts(plan_fit(birds).data)
    (leaves / "concepts.csv").write_text("class,concept,Finding\nrust,rust spot,Yes\nblight,blight spot,no")
    assert finding_parts(plan_fit(load(leaves)).data) == ["rust spot"]
    (leaves / "concepts.csv").write_text("class,concept\nrust,rust spot\nblight,blight spot")
    assert finding_parts(plan_fit(load(leaves)).data) == ["rust spot", "blight spot"]
    forgotten = tuple(replace(c, classes=tuple(set(c.classes) - {birds.classes[0]})) for c in birds.concepts)
    assert not finding_parts(plan_fit(replace(birds, concepts=forgotten)).data)
    by_marks = plan_fit(load(leaves, regions="boxes.csv"))
    assert finding_parts(by_marks.data) == ["rust spot", "blight spot"]
    assert by_marks.data.truth([photo for photo in by_marks.photos if photo.name == LEAF]).tolist() == [[1, 1]]


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("focused", "lf-cbm")])
def test_the_other_methods_fit_wide_photos(method, brief_heads):
    """`lf-cbm` rightly drops both concepts here: the mean of the features does not show small spots."""
    data = load(clicks="clicks.csv")
    data = replace(data, samples=tuple(s for s in data.samples if int(s.path.stem) % 30 < 4))
    one = fit(data, method, 1, {"clip_model": tiny_clip(), "names_model": tiny_clip()}).explain(data.samples[1].path)
    assert one.geometry[0].window == (0, 0, 256, 128) and not any(one.regions[0])
    assert one.html() and one.logits.isfinite().all()


@given(st.integers(0, 99), st.sampled_from([(200, 100), (150, 100), (90, 200)]))
def test_regions_agree_with_the_map_laid_over_the_photo(seed, size):
    attention = torch.rand(4, 8, generator=torch.Generator().manual_seed(seed)) ** 2
    geometry = cx.Geometry(size, 64, True, aspect=2, view_height=32)
    regions, above = find_regions(attention, geometry), geometry.map_to_photo(attention) > 0.5
    assert sum(r.area for r in regions) == pytest.approx(int(above.sum()), abs=0.05 * above.numel())
    for (x1, y1, x2, y2), (x, y), *_ in regions:
        assert 0 <= x1 <= x <= x2 <= size[0] and 0 <= y1 <= y <= y2 <= size[1]


def save_mask(kind, path):
    """A leaf with two lesions. Returns the lesions' value."""
    values = np.zeros((128, 256), np.uint8)
    values[10:110, 10:240], values[20:30, 30:45], values[70:76, 200:206] = 1, 2, 2
    colours = np.array([[0, 0, 0], [0, 176, 0], [255, 0, 0]], np.uint8)
    image = Image.fromarray(
        colours[values] if kind == "colours" else values.astype(np.uint16 if kind == "deep" else np.uint8)
    )
    if kind.startswith("palette"):
        image.putpalette(colours.tobytes())
    image.save(path)
    return "#FF0000" if kind.endswith("colours") else "2"


@pytest.mark.parametrize("kind", ["palette", "palette colours", "grey", "deep", "colours"])
def test_a_mask_with_several_values_needs_one_named(leaves, kind):
    value, table = save_mask(kind, leaves / "mask.png"), leaves / "masks.csv"
    table.write_text(f"image,part,mask\n{LEAF},lesion,mask.png")
    with pytest.raises(cx.InputError, match=r"row 2: the mask mask.png has the values .* Add a column value"):
        load(leaves, regions="masks.csv")
    table.write_text(f"image,part,mask,value\n{LEAF},lesion,mask.png,{value}")
    (marks,) = (s.marks for s in load(leaves, regions="masks.csv").samples if s.marks)
    assert marked_places(marks) == [(30, 20, 45, 30), (200, 70, 206, 76)]
    table.write_text(f"image,part,mask,value\n{LEAF},lesion,mask.png,7")
    with pytest.raises(cx.InputError, match="has the value 7"):
        load(leaves, regions="masks.csv")


@pytest.mark.parametrize(
    ("name", "middle", "refused"), [("a.png", 0, False), ("a.jpg", 0, False), ("a.jpg", 120, True)]
)
def test_soft_edges_and_jpeg_noise_are_not_values(leaves, name, middle, refused):
    values = np.zeros((128, 256), np.uint8)
    values[10:110, 10:240], values[20:60, 30:95] = middle, 255
    Image.fromarray(ndimage.gaussian_filter(values, 1)).save(leaves / name)
    (leaves / "masks.csv").write_text(f"image,part,mask\n{LEAF},lesion,{name}")
    if refused:
        with pytest.raises(cx.InputError, match="has the values"):
            load(leaves, regions="masks.csv")
    else:
        assert [marked_places(s.marks) for s in load(leaves, regions="masks.csv").samples if s.marks] == [
            [(30, 20, 95, 60)]
        ]


@pytest.mark.parametrize(
    ("flag", "text", "mark"),
    [
        ("regions", "part,x,y,width,height\nlesion,5,6,10,20", Mark("lesion", box=(5, 6, 15, 26))),
        ("clicks", "part,x,y,width,height\nlesion,5,6,10,20", Mark("lesion", box=(5, 6, 15, 26))),
        ("clicks", "part,x,y,width,height\nlesion,5,6,256,128", Mark("lesion", point=(5, 6))),
        ("clicks", "part,x,y\nRust Spot,5,6", Mark("lesion", point=(5, 6), concept="rust spot")),
        ("clicks", "concept,x,y\nrust spot,5,6", Mark("lesion", point=(5, 6), concept="rust spot")),
    ],
)
def test_forms_of_a_mark(leaves, flag, text, mark):
    (leaves / "own.csv").write_text("image," + text.replace("\n", f"\n{LEAF},"))
    assert [s.marks for s in load(leaves, **{flag: "own.csv"}).samples if s.marks] == [(mark,)]


class Edited:
    """The model, with other maps."""

    def __init__(self, model, edit):
        self.model, self.edit = model, edit

    def explain(self, images):
        found = self.model.explain(images)
        return replace(found, attention=self.edit(found.attention))


def only_the_peak(attention):
    return attention * (attention == attention.amax(dim=(2, 3), keepdim=True))


@pytest.mark.parametrize(
    ("edit", "trust"),
    [(lambda maps: maps, "yes"), (only_the_peak, "no"), (torch.ones_like, "no"), (lambda maps: maps.flip(3), "no")],
)
def test_the_verdict_on_findings(leaf_model, boxed, edit, trust):
    result = cx.audit(Edited(leaf_model, edit), boxed, sample=0, training_sample=0)
    assert {item.topic: item.trust for item in result.verdict}["findings"] == trust


def test_the_audit_counts_what_the_json_shows(leaf_model, explained, boxed, command, tmp_path):
    leaf_model.save(tmp_path / "run")
    outputs = ["--json", tmp_path / "a.json", "--csv", tmp_path / "a.csv", "--sample", 3]
    assert (
        command(
            "audit", tmp_path / "run", leaves_folder() / "images", "--regions", leaves_folder() / "boxes.csv", *outputs
        )[0]
        == 0
    )
    shown = [
        any(
            r.box[0] <= m.box[2] and m.box[0] <= r.box[2] and r.box[1] <= m.box[3] and m.box[1] <= r.box[3]
            for own in regions
            for r in own
        )
        for regions, sample in zip(explained.regions, boxed.split("test"), strict=True)
        for m in sample.marks
    ]
    figure = json.loads((tmp_path / "a.json").read_text())["metrics"]["findings_shown"]
    assert figure["value"] == pytest.approx(100 * np.mean(shown), abs=1.5) and figure["controls"]["swapped"] < 40
    rows = {row["metric"]: row for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())}
    assert float(rows["findings_shown"]["swapped"]) == figure["controls"]["swapped"]


def test_one_lesion_on_each_photo_is_a_finding_where_a_class_has_no_concept():
    data = load(clicks="clicks.csv")
    single = replace(data, samples=tuple(replace(sample, marks=sample.marks[:1]) for sample in data.samples))
    assert all(concept.finding for concept in plan_fit(single).data.concepts)
