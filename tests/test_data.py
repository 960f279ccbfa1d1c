"""Layouts, tables and splits."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import concept_xai as cx
from concept_xai.data.dataset import Sample
from concept_xai.data.splits import hold_out
from concept_xai.data.tables import write_table

TABLES = {
    "concepts": "concepts.csv",
    "clicks": "clicks.csv",
    "regions": "truth/boxes.csv",
    "labels": "truth/labels.csv",
}


def with_header(change):
    return lambda text: change(text.split("\n")[0]) + text[text.index("\n") :]


AS_SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".5", ",5"),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper-case header": with_header(str.upper),
    "stray spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
    "extra column": lambda text: text.replace("\n", ",note\n"),
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "title": lambda text: 'My "birds", spring\n\n' + text,
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "whole numbers with decimals": lambda text: text.replace(",1\n", ",1.00\n").replace(",0\n", ",0.00\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
    "longer paths": lambda text: text.replace("train/", "./images/train/"),
}


@pytest.mark.parametrize("habit", AS_SAVED)
def test_tables_as_people_save_them(bird_folder, habit):
    clean = cx.load_data("images", **TABLES)
    for path in map(Path, TABLES.values()):
        path.write_bytes(AS_SAVED[habit](path.read_text()).encode())
    assert cx.load_data("images", **TABLES) == clean


def test_a_text_file_has_one_concept_a_line(bird_folder):
    Path("concepts.txt").write_text("red crown\n\n long, thin beak \nRed  crown\nNA\n")
    concepts = cx.load_data("images", concepts="concepts.txt").concepts
    assert [concept.name for concept in concepts] == ["red crown", "long, thin beak", "NA"]


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        ("concepts", "class,concept\nred-crowned fantial,a", "row 2.*Did you mean 'red-crowned fantail'"),
        ("concepts", "concept,part\na,beak\na,wing", "row 3.*in row 2"),
        ("concepts", "class,attribute\nx,y", "no header row"),
        ("concepts", "concept\nlong, thin beak", "row 2.*Quote"),
        ("concepts", 'concept,part\n"a,beak\nb,wing', "unclosed quote"),
        ("concepts", 'concept,part\na,"beak\nb,wing', "unclosed quote"),
        ("concepts", "concept\n", "no rows"),
        ("clicks", "image,part,x,y\n000.jpg,beak,1,1", "row 2.*could be"),
        ("clicks", "image,part,x,y\nPHOTO,beak,nan,1", "row 2.*Write a number"),
        ("clicks", "image,part,x,y\nPHOTO,beak,1", "row 2.*y is empty"),
        ("clicks", "image,part,x,y\nPHOTO,beak,0.4,0.7\nPHOTO,wing,0.5,0.2", "fractions"),
        ("regions", "image,part,x1,y1,x2,y2\nPHOTO,beak,50,50,20,20", "two corners"),
        ("regions", "image,part,mask\nPHOTO,beak,gone.png", "row 2.*no mask"),
        ("regions", "image,part\nPHOTO,beak", "exactly one"),
        ("labels", "image,concept,present\nPHOTO,red crown,0.5", "row 2.*Write 1 or 0"),
        ("labels", "image,concept,present\nPHOTO,a,maybe", "row 2.*1 or 0"),
        ("labels", "image,concept,present\nPHOTO,a,1\nPHOTO,a,0", "row 3.*earlier row"),
    ],
)
def test_a_bad_table_names_the_row_and_the_fix(bird_folder, table, text, message):
    Path("bad.csv").write_text(text.replace("PHOTO", "train/red-crowned fantail/000.jpg"))
    with pytest.raises(cx.InputError, match=f"bad.csv.*{message}"):
        cx.load_data("images", **{table: "bad.csv"})


def test_a_comma_that_could_mark_thousands_is_refused(bird_folder):
    photo = "train/red-crowned fantail/000.jpg"
    Path("clicks.csv").write_text(f"image;part;x;y\n{photo};beak;1,024;131,250")
    (clicked,) = (sample for sample in cx.load_data("images", clicks="clicks.csv").samples if sample.marks)
    assert clicked.marks[0].point == (1.024, 131.25)
    Image.new("RGB", (2000, 200)).save(Path("images", photo))
    with pytest.raises(cx.InputError, match=r"Write 1024 or 1\.024"):
        cx.load_data("images", clicks="clicks.csv")


def test_splits_without_classes_are_not_taken_for_classes(bird_folder):
    Path("flat").mkdir()
    for split in ("train", "test"):
        Path("images", split, "red-crowned fantail").rename(Path("flat", split))
    with pytest.raises(cx.InputError, match="no class"):
        cx.load_data("flat")


def test_another_encoding_is_named(bird_folder):
    Path("concepts.csv").write_bytes("concept\nschwarzer Rücken".encode("cp1252"))
    with pytest.raises(cx.InputError, match="not UTF-8"):
        cx.load_data("images", concepts="concepts.csv")


def test_a_folder_of_classes_gets_a_fixed_test_split(bird_folder):
    def tested(data):
        return {sample.name for sample in data.split("test")}

    first = cx.load_data("images/train")
    assert Counter(sample.class_name for sample in first.split("test")) == dict.fromkeys(first.classes, 1)
    Path("clicks.csv").write_text(Path("clicks.csv").read_text().replace("train/", ""))
    assert tested(cx.load_data(shutil.copytree("images/train", "copy"), clicks="clicks.csv")) == tested(first)


def test_a_class_may_be_called_train(bird_folder):
    Path("images/train/red-crowned fantail").rename("images/train/train")
    assert len(cx.load_data("images/train").classes) == 12


def test_a_list_keeps_groups_together_and_names_as_text(small):
    names = ["NA", "001"]
    rows = [(f"images/{s.name}", names[i % 2], f"patient {i // 4}") for i, s in enumerate(small.samples)]
    write_table(Path("list.csv"), ["image", "class", "group"], rows)
    data = cx.load_data("list.csv")
    assert data.classes == ("001", "NA") and len(data.split("test")) == 8
    assert not {s.group for s in data.split("train")} & {s.group for s in data.split("test")}

    write_table(Path("list.csv"), ["image", "class", "group", "split"], [(*rows[0], "train"), (*rows[1], "test")])
    with pytest.raises(cx.InputError, match="in training too, such as 'patient 0'"):
        cx.load_data("list.csv")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, *"uvwxyz"])), max_size=60), st.floats(0, 0.5))
def test_holding_out_loses_no_photo_splits_no_group_and_empties_no_class(rows, share):
    samples = [Sample(str(index), Path(), name, group=group) for index, (name, group) in enumerate(rows)]
    kept, held = hold_out(samples, share, "salt")
    assert sorted(int(sample.name) for sample in kept + held) == list(range(len(rows)))
    assert {s.group for s in kept} & {s.group for s in held} <= {None}
    assert {s.class_name for s in kept} == {name for name, _ in rows}


@given(st.lists(st.integers(2, 80), min_size=1, max_size=5))
def test_holding_out_is_stratified(sizes):
    samples = [Sample(f"{name}/{n}", Path(), str(name)) for name, size in enumerate(sizes) for n in range(size)]
    held = Counter(sample.class_name for sample in hold_out(samples, 0.2, "salt")[1])
    assert [held[str(name)] for name in range(len(sizes))] == [max(1, round(size / 5)) for size in sizes]


def test_the_real_birds_read_as_their_notes_say():
    folder = Path(__file__).parents[2] / "shared/data/cub50"
    if not folder.exists():
        pytest.skip("needs the sample of CUB in ../shared/data")
    own = cx.load_data(folder)
    data = cx.load_data(folder / "CUB_200_2011", concepts=folder / "concepts.csv", clicks=folder / "clicks-20.csv")
    assert repr(data) == "2889 photos (1500 train, 1388 test, 1 left out), 50 classes, 72 concepts"
    assert len({concept.name for concept in own.concepts}) == 312
    assert own.bundled_concepts and not data.bundled_concepts
    assert len(set(data.concepts) & set(own.concepts)) > 60  # that table was made from these attributes
    clicked = [sample for sample in data.samples if sample.marks]
    assert len(clicked) == 20
    assert all(Counter(m.part for m in s.marks) == Counter(m.part for m in s.annotations) for s in clicked)
