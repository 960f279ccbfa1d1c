"""Marks in the exports of annotation tools. All files here are written by the tests, in those tools' formats."""

import itertools
import json
import logging
import zipfile
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from scipy import ndimage

import concept_xai as cx
from concept_xai.clicking.store import ClickStore
from concept_xai.data import export_files
from concept_xai.data.annotation_files import read_export
from concept_xai.data.dataset import Concept, Mark, Sample
from concept_xai.data.masks import read_mask
from concept_xai.data.supervision import read_clicks
from concept_xai.data.tables import write_table
from concept_xai.training.fingerprint import samples_digest

pytestmark = pytest.mark.usefixtures("_own_folder")

NAMES = ["rust/leaf (1).jpg", "rust/2.jpg", "rust/3.jpg", "phoma/3.jpg"]
SAMPLES = [Sample(name, Path("leaves", name), name.split("/")[0], size=(120, 60), digest="9f2c") for name in NAMES]
CONCEPTS = [Concept("rust spot", "lesion"), Concept("long stalk", "leaf stalk")]


@pytest.fixture
def _own_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "concept_xai")


def runs(flat):
    return [0] * int(flat[0]) + [len(list(run)) for _, run in itertools.groupby(flat.tolist())]


def brush(pixels):
    """Label Studio's bits, with a row that is all background as one run, and any other row value by value."""
    bits = f"{4 * pixels.size:032b}00111" + "0010" + "0011" + "0111" + "1111"
    for row in pixels:
        values = "".join(f"{value:08b}" for value in np.outer(row, [200, 0, 30, 255]).ravel()) if row.any() else "0" * 8
        bits += f"{int(not row.any())}11{4 * len(row) - 1:016b}{values}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def coco(*annotations, names=("rust/2.jpg",), size=(120, 60), categories=({"name": "lesion"},)):
    return {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(names, 1)
        ],
        "categories": [{"id": n, **category} for n, category in enumerate(categories, 1)],
        "annotations": [{"id": n, "image_id": 1, "category_id": 1, **one} for n, one in enumerate(annotations, 1)],
    }


def cvat_image(shapes, name="rust/2.jpg", size=(120, 60)):
    return f'<image id="0" name="{name}" width="{size[0]}" height="{size[1]}">{shapes}</image>'


def cvat(shapes, **image):
    return f"<annotations><version>1.1</version>{cvat_image(shapes, **image)}</annotations>"


def result(kind, label="lesion", size=(120, 60), **value):
    sizes = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return {"type": kind, "to_name": "image", "value": {**value, kind: [label]}, **sizes}


def task(*results, image="rust/2.jpg", **more):
    return {"id": 5, "data": {"image": image}, "annotations": [{"result": results}], "predictions": [], **more}


def save(content, name="export"):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return Path(name)


def read(content):
    return read_export(save(content), SAMPLES, CONCEPTS)


def marks(content):
    (own,) = read(content).values()
    return own


POINT, BOX = result("keypointlabels", x=50, y=25, width=0.3), {"bbox": [10, 20, 30, 15]}
CLICK, BOXED = Mark("lesion", point=(60, 15)), Mark("lesion", box=(10, 20, 40, 35))


def write_exports(shapes, size):
    """`shapes` are (photo, label, place), where a place is a point, a box's corners or a mask."""
    names, labels = (list(dict.fromkeys(shape[column] for shape in shapes)) for column in (0, 1))
    annotations, elements, results = [], defaultdict(str), defaultdict(list)
    for name, label, place in shapes:
        ids = {"image_id": names.index(name) + 1, "category_id": labels.index(label) + 1}
        if isinstance(place, np.ndarray):
            pieces, count = ndimage.label(place)  # COCO has each piece apart, in both kinds of run length
            for number in range(1, count + 1):
                packed = coco_masks.encode(np.asfortranarray(piece := pieces == number, np.uint8))
                counts = packed["counts"].decode() if number % 2 else runs(piece.T.ravel())
                annotations += [{**ids, "bbox": [0, 0, 9, 9], "segmentation": {**packed, "counts": counts}}]
            ((rows, columns),) = ndimage.find_objects(place.astype(int))
            (height, width), rle = place[rows, columns].shape, str(runs(place[rows, columns].ravel()))[1:-1]
            where = f'left="{columns.start}" top="{rows.start}" width="{width}" height="{height}"'
            elements[name] += f'<mask label="{label}" rle="{rle}" {where}/>'
            results[name] += [result("brushlabels", label, size, format="rle", rle=brush(place))]
            continue
        x, y, *end = (100 * value / side for value, side in zip(place, size * 2, strict=False))
        if end:
            annotations += [{**ids, "bbox": [*place[:2], place[2] - place[0], place[3] - place[1]], "segmentation": []}]
            elements[name] += '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(label, *place)
            results[name] += [result("rectanglelabels", label, size, x=x, y=y, width=end[0] - x, height=end[1] - y)]
        else:
            annotations += [{**ids, "keypoints": [*place, 2], "bbox": [*place, 1, 1]}]
            elements[name] += '<points label="{}" occluded="0" points="{},{}"/>'.format(label, *place)
            results[name] += [result("keypointlabels", label, size, x=x, y=y, width=0.3)]
    categories = [{"name": label, "keypoints": [label]} for label in labels]
    images = "".join(cvat_image(own, name, size) for name, own in elements.items())
    tasks = [task(*own, image=f"/data/local-files/?d={quote(f'my/{name}')}") for name, own in results.items()]
    return [
        save(coco(*annotations, names=names, size=size, categories=categories), "coco.json"),
        save(f"<annotations>{images}</annotations>", "cvat.xml"),
        save(tasks, "studio.json"),
    ]


@pytest.mark.parametrize("kind", ["points", "boxes", "masks"])
def test_every_form_of_the_same_marks_gives_the_same_model(kind, small, brief_heads):
    (width, height), points = small.samples[0].size, [(s.name, m.part, m.point) for s in small.samples for m in s.marks]
    if kind == "points":
        flag, shapes = "clicks", points
        write_table(Path("marks.csv"), ["image", "part", "x", "y"], [(n, part, *at) for n, part, at in shapes])
    elif kind == "boxes":
        corners = (np.add(2 * at, [-6.3, -4.1, 7.7, 9.9]).round(2).tolist() for _, _, at in points)
        flag, shapes = "regions", [(name, part, box) for (name, part, _), box in zip(points, corners, strict=True)]
        write_table(Path("marks.csv"), ["image", "part", "x1", "y1", "x2", "y2"], [(n, p, *b) for n, p, b in shapes])
    else:
        down, across = np.mgrid[:height, :width]
        discs = (
            (np.hypot(across - x, down - y) < 5) | (np.hypot(across - x - 14, down - y) < 3) for *_, (x, y) in points
        )
        flag, shapes = "regions", [(name, part, mask) for (name, part, _), mask in zip(points, discs, strict=True)]
        for number, (*_, mask) in enumerate(shapes):
            Image.fromarray(mask).save(f"{number}.png")
        write_table(Path("marks.csv"), ["image", "part", "mask"], [(*s[:2], f"{n}.png") for n, s in enumerate(shapes)])

    files = ["marks.csv", *write_exports(shapes, (width, height))]
    table, *exported = (cx.load_data("images", concepts="concepts.csv", **{flag: file}) for file in files)
    alike = exported if kind == "masks" else [table, *exported]  # a table's masks are files
    assert all(data == alike[0] for data in alike)
    assert len({samples_digest(data.samples, True) for data in alike}) == 1
    first, second = (
        cx.fit(data, backbone="tiny-birds", epochs=2, options={"refit": False}).state_dict()
        for data in (table, exported[-1])
    )
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_another_mask_gives_another_fingerprint():
    found = [marks(cvat(f'<polygon label="lesion" points="9,9;{x},9;9,30"/>')) for x in (40, 50)]
    assert len({samples_digest([Sample("", Path(), "", marks=own)], True) for own in found}) == 2


def test_an_export_that_is_given_to_both_flags_is_read_once_and_is_never_clicked_over(small):
    photo = next(sample for sample in small.samples if sample.marks)
    shapes = [(photo.name, "beak", (101, 102)), (photo.name, "wing", (10, 20, 110, 120))]
    for path in write_exports(shapes, photo.size):
        before = path.read_bytes()
        with pytest.raises(cx.InputError, match="annotation tool's export"):
            ClickStore(path, small)
        assert path.read_bytes() == before
    data = cx.load_data("images", concepts="concepts.csv", clicks=path, regions=path.absolute())
    assert [mark.point or mark.box for sample in data.samples for mark in sample.marks] == [s[2] for s in shapes]


def test_a_table_that_is_named_like_an_export_is_still_a_table(small):
    assert cx.load_data("images", concepts="concepts.csv", clicks=Path("clicks.csv").rename("clicks.json")) == small


def test_coco_keypoints(caplog):
    leaf = [{"name": "leaf", "keypoints": ["Left_Lesion", "lesion-right", "leaf_stalk", "rust spot"]}]
    found = marks(coco({**BOX, "keypoints": [60, 15, 2, 5, 5, 1, 0, 0, 0, 7, 8, 2]}, categories=leaf))
    assert found == (CLICK, Mark("lesion", point=(7, 8), concept="rust spot"))
    assert "visibility 1 cannot be seen" in caplog.text and "'leaf' is no part" in caplog.text
    assert marks(coco({**BOX, "keypoints": [60, 15, 1] + [0] * 9}, categories=leaf)) == (CLICK,)
    assert "1 is read as in sight" in caplog.text
    numbered = [{"name": "lesion", "keypoints": ["1"]}]
    assert marks(coco({**BOX, "keypoints": [60, 15, 2]}, BOX, categories=numbered)) == (CLICK, BOXED)
    stalk = [{"name": "lesion", "keypoints": ["leaf stalk"]}]
    assert marks(coco({**BOX, "keypoints": [7, 8, 2]}, categories=stalk)) == (Mark("leaf stalk", point=(7, 8)), BOXED)


def test_a_table_names_sides_as_an_export_does():
    table = save("image,part,x,y\n2.jpg,Left_Lesion,60,15\n2.jpg,left lesion,7,8", "clicks.csv")
    concepts = [*CONCEPTS, Concept("dark", "left lesion")]
    assert [mark.part for mark in read_clicks(table, SAMPLES, CONCEPTS)["rust/2.jpg"]] == ["lesion"] * 2
    assert [mark.part for mark in read_clicks(table, SAMPLES, concepts)["rust/2.jpg"]] == ["left lesion"] * 2


def test_cvat_points_skeletons_and_what_is_passed_over(caplog):
    found = marks(
        cvat("""<points label="lesion" occluded="0" points="60.00,15.00;7.00,8.00">
          <attribute name="sure">true</attribute></points>
        <skeleton label="leaf"><points label="leaf stalk" outside="0" occluded="0" points="1,2"/>
          <points label="lesion" outside="1" points="3,4"/><points label="lesion" occluded="1" points="5,6"/></skeleton>
        <box label="lesion" occluded="1" xtl="10" ytl="20" xbr="40" ybr="35"/><tag label="blurred"/>
        <cuboid label="lesion"/><box label="lesion" xtl="9" ytl="9" xbr="9" ybr="20"/>""")
    )
    assert found == (CLICK, Mark("lesion", point=(7, 8)), Mark("leaf stalk", point=(1, 2)), BOXED)
    for remark in ("shape 2 of image 'rust/2.jpg' and 1 more: an occluded", "a tag", "a cuboid", "covers no pixel"):
        assert remark in caplog.text


def test_polygons_are_one_mask_however_they_are_written():
    first, second = [12, 6, 60, 6, 12, 30], [90, 30, 114, 30, 114, 54, 90, 54]
    pairs = [np.reshape(polygon, (-1, 2)) for polygon in (first, second)]
    texts = (";".join(f"{x},{y}" for x, y in own) for own in pairs)
    forms = [
        coco({**BOX, "segmentation": [first, second]}),
        coco({**BOX, "segmentation": first}, {"segmentation": [second], "iscrowd": 1}),
        coco({"segmentation": [[2 * value for value in polygon] for polygon in (first, second)]}, size=(240, 120)),
        cvat("".join(f'<polygon label="lesion" points="{text}"/>' for text in texts)),
        [task(*(result("polygonlabels", points=(own / [1.2, 0.6]).tolist()) for own in pairs))],
    ]
    ((mark,),) = {marks(form) for form in forms}
    pixels = read_mask(mark.mask)
    assert pixels[30:54, 90:114].all() and pixels[10, 15] and not pixels[28, 55]
    assert pixels.sum() == pytest.approx(24 * 24 + 48 * 24 / 2, rel=0.02)


def test_turned_boxes_and_ellipses_agree_with_their_equations():
    (down, across), cos, sin = np.mgrid[:60, :120] + 0.5, np.cos(np.pi / 6), np.sin(np.pi / 6)
    u, v = ((across - 60) * cos + (down - 30) * sin) / 30, ((down - 30) * cos - (across - 60) * sin) / 9
    corner = {"x": (60 - 30 * cos + 9 * sin) / 1.2, "y": (30 - 30 * sin - 9 * cos) / 0.6}
    boxes = [
        cvat('<box label="lesion" xtl="30" ytl="21" xbr="90" ybr="39" rotation="30.00"/>'),
        coco({"bbox": [30, 21, 60, 18], "segmentation": [], "attributes": {"occluded": False, "rotation": 30}}),
        [task(result("rectanglelabels", **corner, width=50, height=30, rotation=30))],
    ]
    ellipses = [
        cvat('<ellipse label="lesion" cx="60" cy="30" rx="30" ry="9" rotation="30.00"/>'),
        [task(result("ellipselabels", x=50, y=50, radiusX=25, radiusY=15, rotation=30))],
    ]
    for forms, true in ((boxes, np.maximum(abs(u), abs(v)) < 1), (ellipses, np.hypot(u, v) < 1)):
        ((mark,),) = {marks(form) for form in forms}
        assert (read_mask(mark.mask) != true).sum() < 0.03 * true.sum()


def test_a_line_and_a_mask_from_a_smaller_copy(caplog):
    (line,) = marks(cvat('<polyline label="lesion" points="10,10;50,10;50,40"/>'))
    assert read_mask(line.mask)[[10, 25, 20], [30, 50, 40]].tolist() == [True, True, False]
    (mask,) = marks(cvat('<mask label="lesion" rle="0, 200" left="5" top="10" width="20" height="10"/>', size=(60, 30)))
    assert ndimage.find_objects(read_mask(mask.mask).astype(int)) == [(slice(20, 40), slice(10, 50))]
    assert "scaled to the photo" in caplog.text


def test_label_studio_joins_the_results_of_a_region_also_in_its_short_form(caplog):
    box = {"x": 100 / 12, "y": 100 / 3, "width": 25, "height": 25, "rotation": 0}
    results = [
        {"id": "a", "type": "rectangle", "value": box, "image_rotation": 90},
        {"id": "a", "type": "labels", "value": {**box, "labels": ["lesion"]}},
        {"id": "a", "type": "choices", "value": {**box, "choices": ["unsure"]}},
        {"id": "b", **POINT},
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    short = {"id": 5, "image": "rust/2.jpg", **{f"tag{n}": [one["value"]] for n, one in enumerate(results[:4])}}
    assert marks([task(*results)]) == marks(task(*results)) == marks([short]) == (BOXED, CLICK)
    assert not caplog.text
    others = [{"type": "keypoint", "value": {"x": 1, "y": 2}}, result("choices"), result("bitmasklabels", url="")]
    assert marks([task(POINT, *others)]) == (CLICK,)
    assert all(text in caplog.text for text in ("region 2 of task 5: it has no label", "whole photo", "kind of region"))


def test_label_studio_reads_one_submitted_annotation(caplog):
    other = {"result": [result("keypointlabels", x=10, y=10)], "updated_at": "2024-02-01T10:00:00Z"}
    chosen, later = {"result": [POINT], "updated_at": "2024-01-01T10:00:00Z"}, {"updated_at": "2024-03-01T10:00:00Z"}
    unused = task(image="rust/3.jpg", annotations=[{**other, "was_cancelled": True}], predictions=[other])
    assert marks([task(annotations=[{**chosen, "ground_truth": True}, other]), unused]) == (CLICK,)
    assert "only predictions" in caplog.text and "only the latest" not in caplog.text
    assert marks([task(annotations=[chosen | later, other])]) == (CLICK,)
    assert "only the latest" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "/data/upload/3/0a1b2c3d-leaf_1.jpg",
        "http://localhost:8080/data/local-files/?d=home%2Fme%2Frust%2Fleaf%20%281%29.jpg",
        "s3://bucket/rust/leaf (1).jpg",
        "https://example.com/rust/leaf%20(1).jpg?signature=a/b",
        "images\\4e5f6a7b__0a1b2c3d-leaf_1.jpg",
        "leaf-1-_jpg.rf.00112233445566778899aabbccddeeff.jpg",
        "C:\\photos\\Leaf (1).JPG",
    ],
)
def test_a_photo_is_found_under_the_name_that_a_tool_gave_it(name):
    assert read([task(POINT, image=name)]).keys() == read(coco(BOX, names=[name])).keys() == {"rust/leaf (1).jpg"}


def test_photos_without_marks_and_photos_of_other_data_are_counted(caplog):
    names = ["my/phoma/3.jpg", "phoma/2.jpg", "rust/3.jpg"]
    assert read(coco(BOX, {**BOX, "image_id": 2}, names=names)) == {"phoma/3.jpg": (BOXED,)}
    assert "not in the data: 1, such as 'phoma/2.jpg'" in caplog.text and "image 3: nothing is marked" in caplog.text


def test_an_archive_is_read_without_unpacking_it_and_its_limit_is_on_the_annotations(monkeypatch):
    with zipfile.ZipFile(path := Path("job.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("annotations/train.json", json.dumps(coco(BOX)).encode("utf-16"))
        archive.writestr("test.xml", cvat('<points label="lesion" points="60,15"/>' + " " * 9000, name="rust/3.jpg"))
        archive.writestr("__MACOSX/._test.xml", b"\0")
        archive.writestr("images/2.jpg", bytes(50_000))
    assert read_export(path, SAMPLES, CONCEPTS) == {"rust/2.jpg": (BOXED,), "rust/3.jpg": (CLICK,)}
    monkeypatch.setattr(export_files, "MAX_TABLE_BYTES", 20_000)
    export_files.check_export_size(path)
    monkeypatch.setattr(export_files, "MAX_TABLE_BYTES", 9000)
    with pytest.raises(cx.InputError, match="more than the limit"):
        cx.load_data("no folder", regions=path)
    with pytest.raises(cx.InputError, match=r"Cannot read cut\.zip"):
        cx.load_data("no folder", regions=save("PK", "cut.zip"))


def rle(counts, size=(60, 120)):
    return coco({"segmentation": {"size": size, "counts": counts}})


REFUSED = {
    "is not valid JSON": '{"images": [',
    "neither COCO's images nor": [{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.9}],
    "marks nothing": coco(),
    "such as 'rust/9.jpg'": coco(BOX, names=["rust/9.jpg"]),
    "task 5: '3.jpg' could be": [task(POINT, image="/data/upload/1/0a1b2c3d-3.jpg")],
    "it is rust/2.jpg, and so is image 1": coco(
        BOX, {**BOX, "image_id": 2}, names=["2_jpg.rf.a.jpg", "2_jpg.rf.b.jpg"]
    ),
    "image 1: it was marked at 60 x 120.*EXIF": coco(BOX, size=(60, 120)),
    "marked at 64 x 64.*Give the photos": [task(result("keypointlabels", size=(64, 64), x=1, y=2))],
    "annotation 1: its category_id is 0": coco({**BOX, "category_id": 0}),
    "categories: two of them": coco(BOX, categories=[{"name": "lesion"}, {"name": "leaf", "id": 1}]),
    "annotations: a value is not": coco() | {"annotations": [{"keypoints": [1, 2, 2]}, None]},
    "bbox is not": coco({"bbox": [10, 20, 30, 15, 0.4]}),
    "not numbers": coco({"bbox": [10, None, 30, 15]}),
    "no coordinate above 1": coco({"bbox": [0.1, 0.2, 0.3, 0.4]}),
    "names 2": coco({"keypoints": [1, 2, 2]}, categories=[{"name": "leaf", "keypoints": ["a", "b"]}]),
    "visibility is not": coco({"keypoints": [1, 2, 0.9]}),
    "annotation 1: the click .* is outside": coco({"keypoints": [130, 2, 2]}),
    "far outside": coco({"segmentation": [[0, 0, 1e6, 0, 5, 5]]}),
    "fewer than three": coco({"segmentation": [[10, 20, 30, 15]]}),
    "do not add up": rle([10, 10**15]),
    "counts are not those": rle("55"),
    "counts are not those of 120": rle("5o"),
    "annotation 1: Invalid RLE": rle("5oooo0"),
    "limit is 256 megapixels": rle("55", (10**5, 10**5)),
    "is not valid XML": "<annotations><image>",
    "DOCTYPE": '<!DOCTYPE a [<!ENTITY part "lesion">]>' + cvat('<points label="&part;" points="5,5"/>'),
    "not CVAT's or Pascal VOC's": "<dataset><images/></dataset>",
    "object 1 of export: 'bndbox' is missing": "<annotation><object/></annotation>",
    "Create ML's format": [{"image": "2.jpg", "annotations": [{"label": "lesion", "coordinates": {"x": 1, "y": 2}}]}],
    "format for video": '<annotations><track id="0" label="lesion"/></annotations>',
    "shape 1 of image 'rust/2.jpg': 'ybr' is missing": cvat('<box label="lesion" xtl="1" ytl="2" xbr="3"/>'),
    "groups of 2": cvat('<points label="lesion" points="12,5,13,5"/>'),
    "outside its image": cvat('<mask label="lesion" rle="0,4" left="119" top="0" width="2" height="2"/>'),
    "ends too early": [task(result("brushlabels", rle=brush(np.ones((60, 120), bool))[:50]))],
    "rle is not that of 120 x 60": [task(result("brushlabels", rle=brush(np.ones((6, 12), bool))))],
    "two different shapes": [task({"id": "a", **POINT}, {"id": "a", **result("keypointlabels", x=1, y=2)})],
    "not clear which photo": [task(POINT, data={"left": "2.jpg", "right": "3.jpg"})],
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_export_that_cannot_be_trusted_is_refused_with_its_name_and_the_place(message):
    with pytest.raises(cx.InputError, match=message) as caught:
        read(REFUSED[message])
    assert "export" in str(caught.value).split(".")[0]


@pytest.mark.parametrize(
    ("files", "upload", "message"),
    [
        (["a 1.jpg", "a_1.jpg"], "3fa9c2d1-a_1.jpg", "could be a 1.jpg or a_1.jpg"),
        (["a.jpg"], "3fa9c2d1-20240611-a.jpg", "not in the data"),
        (["a.jpg"], "20240611-a.jpg", "not in the data"),
        (["a-1.jpg"], "3fa9c2d1-a_1.jpg", "not in the data"),
    ],
)
def test_an_uploads_name_never_lands_on_another_photo(files, upload, message):
    samples = [Sample(name, Path(name), "rust", size=(120, 60), digest="9f2c") for name in files]
    with pytest.raises(cx.InputError, match=message):
        read_export(save([task(POINT, image=f"/data/upload/1/{upload}")]), samples, CONCEPTS)


def test_a_photo_with_only_a_box_around_the_object_is_not_marked():
    leaves = [{"image_id": n, "category_id": 2, "bbox": [1, 1, 118, 58]} for n in (1, 2)]
    export = coco(BOX, *leaves, names=("rust/2.jpg", "rust/3.jpg"), categories=({"name": "lesion"}, {"name": "leaf"}))
    assert list(read(export)) == ["rust/2.jpg"]


def test_keypoints_in_label_studios_coco_are_refused_since_their_order_is_unknown():
    categories = [{"name": "default", "keypoints": ["lesion", "leaf stalk"]}]
    export = coco({"keypoints": [60, 15, 2, 0, 0, 0]}, categories=categories)
    assert marks(export) == (CLICK,)
    with pytest.raises(cx.InputError, match="Export the project as JSON"):
        read(export | {"info": {"contributor": "Label Studio"}})


@pytest.mark.parametrize(
    ("step", "refusal"),
    [
        ("Resize to 240x240 (Stretch)", ""),
        ("Resize to 240x240 (Fill (with center crop))", "moved its marks"),
        ("Resize to 240x240 (Fit (black edges))", "moved its marks"),
        ("Resize to 240x240 (Stretch)\r\n* 50% probability of horizontal flip", "moved its marks"),
        ("Grayscale", "marked at 240 x 240"),
    ],
)
def test_roboflows_stretched_copies_are_scaled_back_and_its_other_copies_refused(step, refusal):
    export = coco({"bbox": [20, 80, 60, 60]}, names=("2_jpg.rf.0a1b.jpg",), size=(240, 240))
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr("train/_annotations.coco.json", json.dumps(export))
        archive.writestr("README.roboflow.txt", f"* crop and flip your data\n\nThe pre-processing was:\n* {step}\r\n")
        archive.extractall("unpacked")
    for path in (Path("export.zip"), Path("unpacked/train/_annotations.coco.json")):
        with pytest.raises(cx.InputError, match=refusal) if refusal else nullcontext():
            assert read_export(path, SAMPLES, CONCEPTS) == {"rust/2.jpg": (BOXED,)}
