"""Files that could load as something other than what their author meant."""

import json
import os
import shutil
import tracemalloc
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.concept_tables import read_concepts
from PIL import Image

import concept_xai as cx
from concept_xai.clicking.store import ClickStore
from concept_xai.data.dataset import Sample
from concept_xai.data.images import inspect_photos, open_photo
from concept_xai.data.labels import read_labels, with_labels
from concept_xai.data.layouts import read_folder, read_list
from concept_xai.data.masks import read_mask
from concept_xai.data.supervision import read_clicks
from concept_xai.data.tables import read_table, write_table

CLASSES = ["finch", "jay", "wren"]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def text_file(name, text):
    Path(name).write_text(text)
    return Path(name)


def cells(name):
    return [row.cells for row in read_table(Path(name), [])]


def rewrite(name, rows):
    write_table(Path(name), list(rows[0]), [list(row.values()) for row in rows])
    return name


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("training_set/{}", "test_set/{}"),
        ("train_set/{}", "test/{}"),
        ("train/{}", "TestImages/{}"),
        ("Train2017/{}", "Test2017/{}"),
        ("{}/train", "{}/test"),
        ("{}", "{}/Test"),
        ("{0}/{0}_train", "{0}/{0}_test"),
        ("{}/site 1/training", "{}/site 1/testing"),
    ],
)
def test_split_folders_under_other_names(train, test):
    touch(*(f"p/{place.format(name)}/{n}.jpg" for name in CLASSES for n, place in enumerate([train, test])))
    data = read_folder(Path("p"))
    assert data.classes == tuple(CLASSES)
    assert [sample.path.name for sample in data.split("test")] == ["1.jpg"] * 3


@pytest.mark.parametrize("names", [("freight train", "test tube", "bus"), ("test positive", "test negative"), "Aab"])
def test_classes_that_sound_like_splits_or_twins_stay_classes(names):
    touch(*(f"p/{name}/0.jpg" for name in names))
    assert read_folder(Path("p")).classes == tuple(sorted(names))


def test_two_of_imagenets_classes_are_no_splits():
    names = ["bullet_train", "test_tube", *CLASSES]
    touch(*(f"p/{name}/images/0.jpg" for name in names))
    write_table(Path("l.csv"), ["image", "class"], [(f"p/{name}/images/0.jpg", n) for n, name in enumerate(names)])
    for data in (read_folder(Path("p")), read_list(Path("l.csv"))):
        assert len(data.classes) == 5 and not data.split("test")


def test_splits_that_cannot_be_read_are_named(capsys):
    touch("flat/cars_train/0.jpg", "flat/cars_test/0.jpg", "flat/devkit/notes.txt")
    with pytest.raises(cx.InputError, match="have no class"):
        read_folder(Path("flat"))
    touch(*(f"p/{split}/{name}/0.jpg" for split in ("entrenamiento", "prueba") for name in CLASSES))
    read_folder(Path("p"))
    assert "each holds the folders 'finch', 'jay', 'wren'" in capsys.readouterr().err


@pytest.mark.parametrize("twins", [("Cat", "cat"), ("a b", "a  b"), ("pinzón", unicodedata.normalize("NFD", "pinzón"))])
def test_two_spellings_are_one_class(twins, capsys):
    touch(*(f"p/{name}/{n}.jpg" for n, name in enumerate([*twins, "dog"])))
    data = read_folder(Path("p"))
    assert len(data.classes) == 2 and len(data.samples) == 3 and "are one class" in capsys.readouterr().err


def test_one_file_in_two_classes_is_named(small, capsys):
    first, last = small.split("train")[0], small.split("train")[-1]
    shutil.copy(first.path, last.path.with_name("copy.jpg"))
    cx.load_data("images")
    assert f"two classes, so one of them is wrong: 1, such as {first.name} and" in capsys.readouterr().err


def test_no_picture_and_no_class_vanishes(small, capsys):
    folder, photo = small.samples[0].path.parent, open_photo(small.samples[0].path)
    for name, kind in {"a.jpe": "JPEG", "b.ppm": "PPM", "c.jp2": "JPEG2000", "d": "JPEG"}.items():
        photo.save(folder / name, kind)
    touch(folder / "scan.dcm", folder / "a.txt")
    assert len(cx.load_data("images").samples) == len(small.samples) + 3
    assert "left out: 1 with no ending, 1 with .dcm, such as" in capsys.readouterr().err
    for link in ("images/val", "images/train/owl", folder / "more"):
        os.symlink("unplugged", link)
        with pytest.raises(cx.InputError, match="link to unplugged, which is not there"):
            cx.load_data("images")
        os.unlink(link)


@pytest.mark.parametrize(("column", "values"), [("set", ("train", "test")), ("Usage", ("Training", "PublicTest"))])
def test_a_split_column_under_another_name(column, values):
    write_table(Path("l.csv"), ["image", "class", column], [(f"{n}.jpg", "jay", values[n % 2]) for n in range(4)])
    assert [sample.split for sample in read_list(Path("l.csv")).samples] == ["train", "test"] * 2


def test_a_split_in_the_paths_is_kept_and_an_unclear_one_is_named(capsys):
    listed = read_list(text_file("l.csv", "image,class\nx/train/jay/0.jpg,jay\nx/test/jay/0.jpg,jay"))
    assert [sample.split for sample in listed.samples] == ["train", "test"]
    read_list(text_file("l.csv", "image,class,is_train\n0.jpg,jay,1\n1.jpg,jay,0"))
    assert "'is_train' of l.csv is not read as the split" in capsys.readouterr().err
    with pytest.raises(cx.InputError, match="two splits"):
        read_list(text_file("l.csv", "image,class,a,b\n0.jpg,jay,train,test\n1.jpg,jay,test,train"))


@pytest.mark.parametrize("column", ["patient", "PatientID", "lesion_id", "Subject No."])
@pytest.mark.parametrize("table", ["path", "labels"])
def test_a_patient_stays_in_one_split(small, column, table):
    photos = small.split("train")
    owner = {photo.digest: f"p{n // 2}" for n, photo in enumerate(photos)}
    rows = [(f"images/{p.name}", p.class_name, owner[p.digest], "ab"[n % 2]) for n, p in enumerate(photos)]
    write_table(Path("t.csv"), ["image", "class", column, "size"], rows)
    data = cx.load_data(**{"path": "images/train", table: "t.csv"})
    tested, trained = ({owner[sample.digest] for sample in data.split(name)} for name in ("test", "train"))
    assert tested and not tested & trained and {concept.attribute for concept in data.concepts} <= {"size"}


@pytest.mark.parametrize(("kind", "white"), [("u2", 255), ("u2", 1023), (">u2", 4095), ("i4", 4095), ("f4", 1.001)])
def test_few_bits_in_a_deep_file_keep_their_brightness(kind, white):
    ramp = np.tile(np.arange(256), (4, 1))
    Image.fromarray((ramp * white / 255 - 0.001 * (kind == "f4")).astype(kind)).save("a.tif")
    assert (
        np.abs(
            np.asarray(open_photo("a.tif", inspect_photos([Path("a.tif")])[0][Path("a.tif")].white))[..., 0] - ramp
        ).max()
        <= 1
    )


def test_only_a_photo_that_blackens_all_others_gets_a_warning(capsys):
    noise = np.random.default_rng(0).random((4, 32, 32))
    for whites, warns in [((16383,) * 4, False), ((1000, 4000) * 2, False), ((1000, 1000, 1000, 60000), True)]:
        for n, white in enumerate(whites):
            touch(name := f"p/{CLASSES[n % 2]}/{n}.png")
            Image.fromarray((noise[n] * white).astype("u2")).save(name)
        cx.load_data("p")
        assert ("nearly black" in capsys.readouterr().err) == warns


@pytest.mark.parametrize(("kind", "value"), [("u2", 1), ("u2", 255), ("u2", 1000), ("i4", 1), ("f4", 1)])
def test_a_deep_mask_is_read_like_a_shallow_one(kind, value):
    Image.fromarray((value * np.eye(5)).astype(kind)).save("m.tif")
    assert (read_mask(Path("m.tif")) == np.eye(5)).all()


def test_a_photo_of_several_strips_is_read_whole():
    pixels = np.random.default_rng(0).integers(0, 256, (1100, 4000, 4), dtype="u1")
    photo = Image.fromarray(pixels)
    expected = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
    assert open_photo(photo).tobytes() == expected.tobytes()


TABLE = {"finch": ("red crown", "short tail"), "jay": ("blue crown",), "wren": ("long beak", "short tail")}
NAMES = sorted({name for names in TABLE.values() for name in names})
EVERY_PAIR = [(owner, name, int(name in TABLE[owner])) for owner in CLASSES for name in NAMES]


def has(path):
    return {(owner, concept.name) for concept in read_concepts(path, CLASSES) for owner in concept.classes}


def test_other_forms_of_a_concept_table_read_the_same():
    true = {(owner, name) for owner, name, present in EVERY_PAIR if present}
    for column in ("present", "Value"):
        write_table(Path("c.csv"), ["class", "concept", column], EVERY_PAIR)
        assert has(Path("c.csv")) == true
    blocks = [("" if n else owner, name) for owner, names in TABLE.items() for n, name in enumerate(names)]
    write_table(Path("c.csv"), ["class", "concept"], blocks)
    assert has(Path("c.csv")) == true
    assert has(text_file("c.json", json.dumps(TABLE, indent=1))) == has(text_file("c.txt", json.dumps(TABLE))) == true
    assert [concept.name for concept in read_concepts(text_file("c.json", json.dumps(NAMES)), CLASSES)] == NAMES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "c.csv",
            "class,concept,share\n" + "\n".join(f"{a},{b},{c}0" for a, b, c in EVERY_PAIR),
            "'share' is not read",
        ),
        ("c.csv", "class,concept,present\njay,a,1\nwren,a,", "row 3: present is empty"),
        ("c.csv", "class,concept,present\njay,a,1\njay,a,0", "row 3: an earlier row"),
        ("c.csv", "concept,finch,jay,wren\na,1,0,0", "a column for each class"),
        ("c.csv", "species,concept\njay,a\nwren,b", "'species' of c.csv holds the classes"),
        ("c.json", '[{"concept": "a"}]', "no list of concepts"),
        ("c.txt", "{'jay': ['a']}", "not valid JSON"),
        ("c.yaml", "jay:\n- a", "no table"),
    ],
)
def test_a_concept_file_that_would_be_misread_is_refused(name, text, message):
    with pytest.raises(cx.InputError, match=message):
        read_concepts(text_file(name, text), CLASSES)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("class,concept,seen\njay,a,1\nwren,a,0\nwren,b,1", "'seen' of c.txt is not read"),
        ("class,concept\njay,a\njay,b\n,c\nwren,d", "row 4: class is empty"),
        ("jay,a,crown\nwren,b,beak", "some begin with a class"),
    ],
)
def test_a_doubtful_concept_file_gets_a_warning(text, warning, capsys):
    read_concepts(text_file("c.txt", text), CLASSES)
    assert warning in capsys.readouterr().err


def test_marks_in_other_units(small, capsys):
    def scaled(name, scale):
        rows = [row | {k: float(row[k]) * scale for k in row if k[0] in "xy"} for row in cells(name)]
        return rewrite("scaled.csv", rows)

    for table, name in {"clicks": "clicks.csv", "regions": "truth/boxes.csv"}.items():
        with pytest.raises(cx.InputError, match="percentages"):
            cx.load_data("images", **{table: scaled(name, 100 / 240)})
    for sample in small.samples:
        open_photo(sample.path).resize((720, 576)).save(sample.path)
    cx.load_data("images", clicks="clicks.csv")
    assert "top left quarter" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "seen", "unseen"),
    [
        ("visible", "2", ["0,0,0", "150,50,1"]),
        ("Visibility", "0.98", ["150,50,0.03", ",,0"]),
        ("is_hidden", "no", ["-1,-1,yes"]),
        ("visibility", "visible", ["150,50,occluded"]),
        ("note", "", ["0,0,", "0.0,0.0,"]),
    ],
)
def test_a_part_that_cannot_be_seen_is_no_click(column, seen, unseen):
    lines = [f"image,part,x,y,{column}", f"a.jpg,beak,130,20,{seen}", *(f"a.jpg,tail,{rest}" for rest in unseen)]
    photo = Sample("a.jpg", Path("a.jpg"), "jay", size=(200, 100), digest="9f")
    assert [mark.part for mark in read_clicks(text_file("c.csv", "\n".join(lines)), [photo], [])["a.jpg"]] == ["beak"]


def test_the_click_tool_reads_hidden_parts_as_fit_does(small):
    rows = [row | {"visible": int(n > 0)} for n, row in enumerate(cells("clicks.csv"))]
    answers = ClickStore(Path(rewrite("c.csv", rows)), small).answers
    marks = {sample.name: sample.marks for sample in cx.load_data("images", clicks="c.csv").samples if sample.marks}
    assert {name: answer.marks for name, answer in answers.items()} == marks
    assert sum(map(len, marks.values())) == len(rows) - 1


def test_a_fit_begins_with_what_it_read(small, command):
    tables = ["--concepts", "concepts.csv", "--clicks", "clicks.csv"]
    status, output, _ = command("fit", "images", *tables, "--method", "unknown", "--out", "run")
    assert status == 2 and output.startswith("48 photos (36 train, 12 test), 12 classes, 27 concepts.")
    assert f"{small.classes[0]} (3)" in output and f"Marks on 6 photos: {len(cells('clicks.csv'))} points." in output


def test_a_lack_of_memory_is_a_message(small, command, monkeypatch):
    for allocate in (torch.empty, np.empty):
        monkeypatch.setattr("concept_xai.datasets.loading.read_layout", lambda _, allocate=allocate: allocate(2**55))
        status, _, error = command("fit", "images", "--out", "run")
        assert status == 2 and "not enough free memory" in error


def test_any_path_to_a_photo_names_it(small):
    os.mkdir("sub")
    os.symlink("images", "link")
    for start in (Path("images").absolute(), Path("link").absolute(), "../images"):
        rewrite("sub/c.csv", [row | {"image": f"{start}/{row['image']}"} for row in cells("clicks.csv")])
        for place in ("sub/../images", "link"):
            data = cx.load_data(place, concepts="concepts.csv", clicks="sub/c.csv")
            assert [sample.marks for sample in data.samples] == [sample.marks for sample in small.samples]


@pytest.mark.parametrize(
    ("names", "asked", "offered"),
    [
        (["jay/img_11.jpg", "wren/img_12.jpg"], "jay/img_13.jpg", None),
        (["jay/img_11.jpg", "wren/img_12.jpg"], "old/img_12.jpg", "wren/img_12.jpg"),
        (["jay/1.jpg", "wren/1.jpg", "wren/2.jpg"], "jay/2.jpg", None),
        (["jay/1.jpg", "wren/1.jpg"], "C:/old/wren/1.png", "wren/1.jpg"),
    ],
)
def test_only_the_same_file_is_offered(names, asked, offered):
    photos = [Sample(name, Path(name), "jay") for name in names]
    with pytest.raises(cx.InputError, match=f"Did you mean '{offered}'" if offered else "Correct or remove"):
        read_clicks(text_file("c.csv", f"image,part,x,y\n{asked},beak,5,5"), photos, [])


def test_a_long_table_of_labels_is_not_held_in_memory():
    path = text_file("l.csv", "image,concept,present\n" + f"a.jpg,{'very ' * 20}red,1\n" * 5000)
    tracemalloc.start()
    labels, _ = read_labels(path, [Sample("a.jpg", Path("a.jpg"), "jay")], ())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(labels["a.jpg"].values()) == [True] and peak < path.stat().st_size / 2


def test_a_number_is_one_class_and_one_value_however_it_is_spelt(bird_folder):
    photos = cx.load_data("images").samples
    spellings = (["1.0", "1", "1,0"], ["2.50", "2.5", "2,5"])
    rows = [
        (f"images/{s.name}", ["0.0", "1.00", "0", "1", "0", "\uff11"][n % 6], spellings[n % 2][n % 3])
        for n, s in enumerate(photos)
    ]
    write_table(Path("list.csv"), ["image", "class", "grade"], rows)
    data = cx.load_data("list.csv", labels="list.csv")
    assert data.classes == ("0", "1") and [c.name.replace(",", ".") for c in data.concepts] == [
        "grade: 1",
        "grade: 2.5",
    ]
    assert data.truth(data.samples).argmax(dim=1).tolist() == [n % 2 for n in range(len(photos))]


@pytest.mark.parametrize("missing", ["NA", "n/a", "#N/A", "<NA>", "NaN", "NULL", "#DIV/0!", "#NAME?"])
def test_a_program_s_word_for_a_missing_value_is_no_value(small, missing):
    cells = [[missing, "none", "many"][n % 3] for n in range(len(small.samples))]
    write_table(Path("lab.csv"), ["image", "spots"], zip((s.name for s in small.samples), cells, strict=True))
    data = with_labels(replace(small, concepts=()), Path("lab.csv"))
    assert [concept.name for concept in data.concepts] == ["spots: many", "spots: none"]
    assert data.truth(data.samples).isnan().all(dim=1).tolist() == [cell == missing for cell in cells]


def test_tables_may_name_photos_without_their_ending(small):
    rows = [(f"images/{s.name}".removesuffix(".jpg"), s.class_name, s.split) for s in small.samples]
    write_table(Path("list.csv"), ["image", "class", "split"], rows)
    Path("bare.csv").write_text(Path("clicks.csv").read_text().replace(".jpg", ""))
    data = cx.load_data("list.csv", concepts="concepts.csv", clicks="bare.csv")
    assert [(s.path, s.marks) for s in data.samples] == [(s.path, s.marks) for s in small.samples]

    Image.open(small.samples[1].path).save(small.samples[0].path.with_suffix(".png"))
    with pytest.raises(cx.InputError, match=r"could be 00\d\.jpg or 00\d\.png\. Add its ending"):
        cx.load_data("list.csv")
