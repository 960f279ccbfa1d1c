"""The one reader and the one writer of tables, and their limits."""

import csv
import io
import os
from pathlib import Path

import pytest
from fixtures.concept_tables import read_concepts
from hypothesis import given
from hypothesis import strategies as st

import concept_xai as cx
from concept_xai.data.tables import english_name, index_of, read_table, write_table
from concept_xai.teachers.tiny_clip import tiny_clip

texts = st.one_of(st.sampled_from(["NA", "001", "1e5", "-3", "'=1"]), st.text("aÉ鳥1 ,;\t\n\"'=+-@\\", min_size=1))
texts = texts.map(str.strip).filter(bool)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5))
def test_what_we_write_is_no_formula_and_reads_back(path, rows):
    write_table(path, ["image", "=note"], rows)
    assert [(row["image"], row["=note"]) for row in read_table(path, ["image"])] == rows
    with path.open(encoding="utf-8", newline="") as file:
        for cell in (cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "+", "-", "@"))):
            assert float(cell) < 0


@given(
    st.lists(st.tuples(texts.filter(lambda text: text[0] != "'"), st.integers(-9999, 9999)), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(".,"),
    st.lists(st.sampled_from([["My birds, 2026"], [], ["", "", ""]]), max_size=3),
    st.permutations([0, 1, 2]),
)
def test_any_way_of_saving_gives_the_same_rows(path, rows, delimiter, ending, quoting, encoding, point, above, order):
    lines = [
        [" IMAGE ", "X", "note"],
        *([name, f"{x / 100:.2f}".replace(".", point), ""] for name, x in rows),
        [""] * 3,
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n", quoting=quoting)
    writer.writerows([*above, *([cells[column] for column in order] for cells in lines)])
    path.write_bytes(text.getvalue().replace("\n", ending).encode(encoding))
    found = read_table(path, ["image", "x"])
    assert [(row["image"], round(100 * row.number("x"))) for row in found] == rows
    assert found[0].line == len(above) + 2


def test_a_cut_sample_keeps_odd_names_as_text(bird_folder):
    Path("images/train/red-crowned fantail").rename("images/train/=cmd")
    listed = cx.cut_sample("images/train", "sample")
    assert "'=cmd" in listed.read_text() and "=cmd" in cx.load_data(listed).classes


def test_a_misspelt_part_among_the_clicks_gets_its_row(bird_folder, capsys):
    Path("clicks.csv").write_text(Path("clicks.csv").read_text().replace("crown,", "crwon,", 1))
    row = 1 + next(n for n, line in enumerate(Path("clicks.csv").read_text().splitlines()) if "crwon" in line)
    cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv")
    errors = capsys.readouterr().err
    assert f"clicks.csv, row {row}:" in errors and "Did you mean 'crown'?" in errors


def test_a_misspelt_class_in_a_list_gets_its_row(small, capsys):
    rows = [(f"images/{sample.name}", sample.class_name) for sample in small.samples]
    write_table(Path("list.csv"), ["image", "class"], [(rows[0][0], rows[0][1][:-1]), *rows[1:]])
    cx.load_data("list.csv")
    errors = capsys.readouterr().err
    assert "list.csv, row 2:" in errors and f"Did you mean {rows[0][1]!r}?" in errors


@pytest.mark.parametrize("method", ["lcbm", "labo", "lf-cbm", "sparse-cbm"])
def test_a_concept_too_long_for_clip_is_refused_before_any_photo_is_read(bird_folder, method):
    Path("concepts.csv").write_text(Path("concepts.csv").read_text() + f"red-crowned fantail,{'very ' * 80}red,\n")
    data, options = (
        cx.load_data("images", concepts="concepts.csv"),
        {"clip_model": tiny_clip(), "names_model": tiny_clip()},
    )
    for sample in data.samples:
        sample.path.write_text("Whatever reads this photo fails with another message.")
    with pytest.raises(cx.InputError, match=r"'very very.*longer than CLIP's"):
        cx.fit(data, method, backbone="tiny-birds", options=options)


def test_the_limit_on_concepts(bird_folder):
    names = [f"concept {number}" for number in range(20_001)]
    Path("most.txt").write_text("\n".join(names[:-1]))
    assert len(read_concepts(Path("most.txt"), [])) == 20_000
    Path("many.txt").write_text("\n".join(names))
    Path("many.csv").write_text("\n".join(["concept", *names, '"the reader never comes this far']))
    write_table(Path("labels.csv"), ["image", "concept", "present"], [("a.jpg", name, 1) for name in names])
    for table in ({"concepts": "many.txt"}, {"concepts": "many.csv"}, {"labels": "labels.csv"}):
        with pytest.raises(cx.InputError, match="limit of 20,000 concepts"):
            cx.load_data("images", **table)


@pytest.mark.parametrize("table", ["path", "concepts", "clicks", "regions", "labels"])
def test_a_table_past_a_gigabyte_is_refused_unread(bird_folder, table):
    Path("huge.csv").touch()
    os.truncate("huge.csv", 10**9 + 1)
    Path("images/train/red-crowned fantail/broken.jpg").touch()  # checking the photos first would name this one
    with pytest.raises(cx.InputError, match=r"huge\.csv.*limit of 1 GB"):
        cx.load_data(**{"path": "images", table: "huge.csv"})


@pytest.mark.parametrize(
    ("literal", "english"),
    [
        ("forked tail tail shape", "forked tail"),
        ("curved (up or down) bill shape", "curved bill"),
        ("about the same as head bill length", "bill about as long as the head"),
        ("pointed-wings wing shape", "pointed wings"),
        ("small (5 - 9 in) size", "small body (5 to 9 inches)"),
        ("eyering head", "eye ring"),
        ("red crown", "red crown"),
    ],
)
def test_cubs_attributes_read_as_english_and_either_name_finds_them(literal, english):
    assert english_name(literal) == english_name(english) == english
    assert index_of(literal, ["other", english], "concept") == index_of(english, ["other", literal], "concept") == 1
