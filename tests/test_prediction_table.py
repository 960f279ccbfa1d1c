"""`explain --csv` and `Explanation.to_frame`."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import concept_xai as cx
from concept_xai.cli.outputs import PredictionTable
from concept_xai.datasets.leaves_and_cells import leaves_folder

STORED = Path(__file__).parent / "stored"
EXPLAIN = ("explain", "run", "images/train", "--csv", "out.csv")


def rows_of(path="out.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def opened(bird_folder, focused, monkeypatch):
    """With a run in the folder of 36 training birds: the photos that are opened from here on."""
    focused.save("run")
    paths, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda photo: paths.append(photo) or open_image(photo))
    return paths


@pytest.fixture
def stopped(opened, command, monkeypatch):
    """The same after Ctrl+C in the second batch of 16, with the unbroken table in whole.csv."""
    command(*EXPLAIN[:-1], "whole.csv")
    seventeenth, open_image = Path(rows_of("whole.csv")[16]["image"]), Image.open

    def open_until_stopped(photo):
        if photo == seventeenth:
            raise KeyboardInterrupt
        return open_image(photo)

    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", open_until_stopped)
        assert command(*EXPLAIN)[0] == 130
    assert len(rows_of()) == 16 and Path("out.csv.unfinished").exists()
    opened.clear()
    return opened


def test_the_table_says_what_the_json_and_the_frame_say(opened, command):
    assert command(*EXPLAIN, "--json", "out.json")[0] == 0 and len(opened) == 36
    assert Path("out.csv").read_text().startswith("image,prediction,probability,") and not list(Path().glob("*.unf*"))
    rows, records = rows_of(), json.loads(Path("out.json").read_text())
    for row, record in zip(rows, records, strict=True):
        assert [row[key] for key in ("image", "prediction", "unfamiliar")] == [
            str(record[key]) for key in ("image", "prediction", "unfamiliar")
        ]
        assert [float(row[c["name"]]) for c in record["concepts"]] == pytest.approx(
            [c["presence"] for c in record["concepts"]], abs=1e-6
        )
        speaking = [c["name"] for c in record["concepts"] if c["presence"] >= 0.5 and c["contribution"] > 0]
        assert not speaking or row["reason_1"] == speaking[0]
    found = cx.load("run").explain([row["image"] for row in rows])
    second = found.probabilities.topk(2)
    assert [row["runner_up"] for row in rows] == [found.classes[k] for k in second.indices[:, 1]]
    assert [float(row["runner_up_probability"]) for row in rows] == pytest.approx(second.values[:, 1], abs=1e-6)
    frames = (frame.astype(object).fillna("") for frame in (found.to_frame(), pd.read_csv("out.csv")))
    pd.testing.assert_frame_equal(*frames, atol=1e-6)


def test_every_method_has_a_table(model, photos):
    frame = (found := model.explain(photos)).to_frame()
    assert frame["prediction"].tolist() == [found.classes[k] for k in found.predictions]
    assert frame[model.concepts].to_numpy().tolist() == found.presence.tolist()
    assert frame["reason_1"].notna().any() == bool(model.concepts)


def test_a_run_that_cannot_say_leaves_unfamiliar_empty(photos, tmp_path, command):
    assert command("explain", STORED / "format-1/focused", photos[0], "--csv", tmp_path / "new/out.csv")[0] == 0
    assert rows_of(tmp_path / "new/out.csv")[0]["unfamiliar"] == ""


def test_findings_are_counted_and_attributes_get_their_value(leaf_model, cell_model, cells):
    found = leaf_model.explain(sorted((leaves_folder() / "images/test/rust").iterdir())[:3])
    for (_, row), record in zip(found.to_frame().iterrows(), found.records(), strict=True):
        name, regions = (record["concepts"][0][key] for key in ("name", "regions"))
        width, height = found.geometry[0].photo_size
        assert (row["reason_1"], row[f"{name} (regions)"]) == (name, len(regions)) and regions
        assert row[f"{name} (share of photo)"] == pytest.approx(sum(r["area"] for r in regions) / width / height)
    frame = cell_model.explain([sample.path for sample in cells.split("test")[::7]]).to_frame()
    attribute = cell_model.vocabulary[0].attribute
    values = frame[[c.name for c in cell_model.vocabulary if c.attribute == attribute]]
    assert (f"{attribute}: " + frame[attribute]).tolist() == values.idxmax(axis=1).tolist()


def test_names_stay_text_and_columns_distinct(opened, focused, command):
    model = cx.load("run")
    names = ["=1+1", "probability", 'a, "b"\nc', *model.concepts[3:]]
    model.vocabulary = tuple(replace(c, name=name) for c, name in zip(model.vocabulary, names, strict=True))
    model.classes = [f"@{name}" for name in model.classes]
    model.save("run", overwrite=True)
    shutil.copy(next(Path("images").rglob("*.jpg")), "=café, x.jpg")
    assert command("explain", "run", "=café, x.jpg", "--csv", "out.csv")[0] == 0
    (row,) = rows_of()
    assert row["image"] == "'=café, x.jpg" and row["prediction"][:2] == row["runner_up"][:2] == "'@"
    assert list(row)[11:14] == ["'=1+1", "probability (2)", 'a, "b"\nc']


@pytest.mark.parametrize(("cut", "again"), [(0, 20), (5, 21), (10**6, 36)])
def test_a_stopped_run_goes_on_to_the_same_table(stopped, command, cut, again):
    Path("out.csv").write_bytes(Path("out.csv").read_bytes()[: -cut or None])
    assert command(*EXPLAIN)[0] == 0 and len(stopped) == again and not Path("out.csv.unfinished").exists()
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv("whole.csv"), atol=1e-5)


def test_rows_of_photos_that_changed_meanwhile_are_not_kept(stopped, command):
    edited, removed, *_, other = (Path(row["image"]) for row in rows_of("whole.csv"))
    shutil.copy(other, edited)
    removed.unlink()
    assert command(*EXPLAIN)[0] == 0 and len(stopped) == 21
    table = pd.read_csv("out.csv", index_col="image")
    assert len(table) == 35 and table.index.is_unique and str(removed) not in table.index
    assert table["probability"][str(edited)] == pytest.approx(table["probability"][str(other)], abs=1e-5)


def test_a_second_command_cannot_write_a_table_that_is_being_written(opened, command, monkeypatch):
    rivals, finish = [], PredictionTable.finish

    def finish_after_a_rival(table, sort):
        monkeypatch.setattr(PredictionTable, "finish", finish)
        rivals.append(command(*EXPLAIN))
        finish(table, sort)

    monkeypatch.setattr(PredictionTable, "finish", finish_after_a_rival)
    assert command(*EXPLAIN)[0] == 0 and len(rows_of()) == 36
    assert rivals[0][0] == 2 and "Another command is writing" in rivals[0][2] and command(*EXPLAIN)[0] == 0


def test_another_model_starts_the_table_again(stopped, command):
    model = cx.load("run")
    model.head.bias.data[0] += 100
    model.save("run", overwrite=True)
    assert command(*EXPLAIN)[0] == 0 and [row["prediction"] for row in rows_of()] == model.classes[:1] * 36


def test_after_unreadable_photos_a_rerun_reads_only_those(opened, command):
    broken = next(Path("images/train").rglob("*.jpg"))
    photo = broken.read_bytes()
    broken.write_text("oops")
    status, _, error = command(*EXPLAIN)
    assert status == 2 and broken.name in error and len(rows_of()) == 35
    broken.write_bytes(photo)
    opened.clear()
    assert command(*EXPLAIN)[0] == 0 and opened == [broken] and len(rows_of()) == 36


def test_without_a_readable_photo_the_earlier_files_stay(opened, command):
    outputs = ("--csv", "out.csv", "--json", "out.json", "--html", "out.html")
    command("explain", "run", next(Path("images").rglob("*.jpg")), *outputs)
    before = [Path(name).read_bytes() for name in outputs[1::2]]
    Path("broken.jpg").write_text("oops")
    assert command("explain", "run", "broken.jpg", *outputs, "--skip-unreadable")[:2] == (2, "")
    assert before == [Path(name).read_bytes() for name in outputs[1::2]]
