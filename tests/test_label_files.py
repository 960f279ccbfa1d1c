"""Marks as YOLO, Pascal VOC, LabelMe and a folder of masks. All files here are written by the tests."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import concept_xai as cx
from concept_xai.data.annotation_files import read_export
from concept_xai.data.dataset import Concept, Mark, Sample
from concept_xai.data.marks import marked_places
from concept_xai.data.masks import read_mask

NAMES = ["train/rust/leaf 1.v2.jpg", "train/rust/3.jpg", "train/phoma/3.jpg"]
SAMPLES = [Sample(name, Path("leaves", name), name.split("/")[1], size=(200, 100), digest="9f2c") for name in NAMES]
CONCEPTS = [Concept("rust spot", "lesion", ("rust",)), Concept("phoma spot", "lesion", ("phoma",))]
BOX, LINE = (20, 10, 60, 50), "1 0.2 0.3 0.2 0.4\n"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(value=255, size=(200, 100), box=BOX):
    picture, buffer = Image.new("L", size), io.BytesIO()
    picture.paste(value, box)
    picture.save(buffer, "png")
    return buffer.getvalue()


def voc(label="rust spot", file="leaf 1.v2.jpg", scale=1):
    sides = "".join(f"<{k}>{scale * v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), BOX, strict=True))
    size = f"<size><width>{200 * scale}</width><height>{100 * scale}</height></size>"
    thing = f"<object><name>{label}</name><bndbox>{sides}</bndbox></object>"
    return f"<annotation><filename>{file}</filename>{size}{thing}</annotation>"


def labelme(kind, points, **more):
    shapes = [{"label": "rust spot", "shape_type": kind, "points": points, **more}]
    return json.dumps({"imagePath": "..\\rust\\leaf 1.v2.jpg", "imageWidth": 200, "imageHeight": 100, "shapes": shapes})


def read(files, inner="", zipped=False, concepts=CONCEPTS):
    for name, content in files.items():
        (path := Path("export", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path = Path(shutil.make_archive("export", "zip", "export")) if zipped else Path("export", inner)
    return read_export(path, SAMPLES, concepts)


LEGEND = "phoma spot\nrust spot\n"
BOXES = {
    "ultralytics": {"data.yaml": "names:\n  0: phoma spot\n  1: rust spot", "labels/train/leaf 1.v2.txt": LINE},
    "roboflow": {
        "data.yaml": "nc: 2\nnames: ['phoma', 'rust']",
        "README.dataset.txt": "# Leaves",
        "train/labels/leaf-1-v2_jpg.rf.0a1b2c.txt": LINE,
    },
    "darknet": {"obj.names": LEGEND, "train.txt": "data/3.jpg", "obj_train_data/leaf 1.v2.txt": LINE},
    "label studio": {"classes.txt": LEGEND, "notes.json": "{}", "labels/3fa9c2d1-leaf_1.v2.txt": LINE},
    "notepad": {
        "classes.txt": LEGEND.replace("\n", "\r\n").encode("utf-8-sig"),
        "leaf 1.v2.txt": ("\r\n" + LINE.replace(" ", "\t")).encode("utf-16"),
        "rust/3.txt": "",
    },
    "voc": {"Annotations/leaf 1.v2.xml": voc(), "ImageSets/Main/train.txt": "000005\n"},
    "voc of a larger copy": {"17.xml": voc("Rust_Spot", scale=2)},
    "labelme": {"marks/17.json": labelme("rectangle", [[60, 50], [20, 10]])},
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("tool", BOXES)
def test_each_tools_box_is_the_same_mark(tool, zipped):
    assert read(BOXES[tool], zipped=zipped) == {NAMES[0]: (Mark("lesion", box=BOX, concept="rust spot"),)}


def test_yolos_names_are_found_above_the_labels_and_not_needed_for_one_part():
    assert read(BOXES["ultralytics"], "labels/train")[NAMES[0]][0].concept == "rust spot"
    shutil.rmtree("export")
    assert read({"phoma/3.txt": LINE}) == {NAMES[2]: (Mark("lesion", box=BOX),)}


MASK = base64.b64encode(png(1, (40, 40), (0, 0, 40, 40))).decode()
OUTLINES = {
    "yolo": {"leaf 1.v2.txt": "0 0.1 0.1 0.3 0.1 0.3 0.5 0.1 0.5"},
    "labelme": {"a.json": labelme("polygon", [[20, 10], [60, 10], [60, 50], [20, 50]])},
    "labelme's mask": {"a.json": labelme("mask", [[20, 10], [59, 49]], mask=MASK)},
    "masks": {"train/rust/leaf 1.v2.png": png()},
    "masks of 0 and 1": {"leaf 1.v2_mask.png": png(1), "Thumbs.db": "x"},
}


@pytest.mark.parametrize("tool", OUTLINES)
def test_each_tools_outline_covers_the_same_pixels(tool):
    ((name, (mark,)),) = read(OUTLINES[tool]).items()
    assert name == NAMES[0] and mark.part == "lesion"
    assert np.array_equal(read_mask(mark.mask), np.asarray(Image.open(io.BytesIO(png()))) > 0)


def test_a_labelme_circle_is_its_centre_and_a_point_of_its_rim():
    assert marked_places(read({"a.json": labelme("circle", [[40, 30], [52, 46]])})[NAMES[0]]) == [BOX]


def test_a_folder_of_masks_names_their_concept_or_else_the_class_does():
    apart = [Concept(concept.name, None, concept.classes) for concept in CONCEPTS]
    marks = read({"phoma spot/leaf 1.v2.png": png(), "rust/3.png": png()}, concepts=apart)
    assert {name: mark.concept for name, (mark,) in marks.items()} == {NAMES[0]: "phoma spot", NAMES[1]: "rust spot"}


REFUSED = {
    "line 2 of rust/3.txt: it is no YOLO box or polygon": {"rust/3.txt": LINE + "1 0.2 0.3 0.2 0.4 0.93"},
    "KITTI": {"rust/3.txt": "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"},
    "shares of the photo": {"rust/3.txt": "0 40 30 40 40"},
    "no name for the class 1": {"classes.txt": "rust spot", "rust/3.txt": LINE},
    "other names": {"classes.txt": LEGEND, "data.yaml": "names: [rust spot]", "rust/3.txt": LINE},
    "format for poses": {"data.yaml": "kpt_shape: [2, 2]\nnames: [leaf]", "rust/3.txt": LINE},
    "not valid YAML": {"data.yaml": "names: [leaf", "rust/3.txt": LINE},
    "could be|fits": {"3.txt": LINE},
    "and so is": {"rust/3.txt": LINE, "rust/3.xml": voc()},
    "'cuboid' is not read": {"a.json": labelme("cuboid", [[1, 1], [2, 2]])},
    "its mask is no PNG": {"a.json": labelme("mask", [[1, 1], [2, 2]], mask="AAAA")},
    r"no marks in a format that is read. Its kinds of file are: \.tfrecord": {"train.tfrecord": "x"},
    "its format is not read": {"via.json": '{"_via_settings": {}}'},
    "is not 200 x 100": {"rust/3.png": png(size=(100, 100))},
    "several of YOLO's classes, but no names": {"rust/3.txt": LINE, "phoma/3.txt": "0" + LINE[1:]},
    "name each folder after a part": {"leaf/rust/3.png": png(), "lesion/rust/3.png": png()},
    "not in the data": {"rust/4.png": png()},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(message):
    with pytest.raises(cx.InputError, match=message):
        read(REFUSED[message])


def test_masks_beside_their_photos_are_read_through_load_data():
    for number, name in enumerate(["rust", "healthy"] * 3):
        Path("leaves", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(256, size=(100, 200, 3), dtype=np.uint8)).save(
            f"leaves/{name}/{number}.jpg"
        )
    Path("leaves/rust/2_mask.png").write_bytes(png())
    Path("concepts.csv").write_text("class,concept\nrust,rust spot")
    data = cx.load_data("leaves", concepts="concepts.csv", regions="leaves")
    assert {s.name: marked_places(s.marks) for s in data.samples if s.marks} == {"rust/2.jpg": [BOX]}
