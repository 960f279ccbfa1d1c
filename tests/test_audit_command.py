"""`concept-xai audit`, as a user types it."""

import csv
import io
import json
import math
import shutil
from pathlib import Path

import pytest

from concept_xai.cli.parser import main
from concept_xai.datasets.synthetic_dataset import example_folder

pytestmark = pytest.mark.usefixtures("brief_audits")
QUICK = ("--sample", 0, "--training-sample", 0)


@pytest.fixture(scope="module")
def run(focused, tmp_path_factory):
    focused.save(folder := tmp_path_factory.mktemp("audited") / "run")
    return folder


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_accuracy_and_pointing_are_those_of_explain(run, command, tmp_path):
    folder, explained, audited, page = example_folder(), tmp_path / "e.json", tmp_path / "a.json", tmp_path / "a.html"
    points = folder / "truth/points.csv"
    status, out, _ = command(
        "audit", run, folder / "images", "--clicks", points, "--json", audited, "--html", page, *QUICK
    )
    assert status == 0 and "Can it be trusted?" in out and "Pointing" in page.read_text()
    command("explain", run, folder / "images/test", "--json", explained)

    where = {(row["image"], row["part"]): (float(row["x"]), float(row["y"])) for row in rows(points)}
    table, right, hits = {(row["class"], row["concept"]) for row in rows(folder / "concepts.csv")}, [], []
    for record in json.loads(explained.read_text()):
        image = Path(record["image"]).relative_to(folder / "images")
        right.append(record["prediction"] == image.parent.name)
        own = (concept for concept in record["concepts"] if (image.parent.name, concept["name"]) in table)
        hits += [math.dist(c["peak"] or [math.inf] * 2, where[image.as_posix(), c["part"]]) <= 192 / 14 for c in own]
    stored = json.loads(audited.read_text())
    accuracy, pointing = (stored["metrics"][name] for name in ("accuracy", "pointing"))
    assert (stored["concept_xai_audit"], accuracy["n"], set(pointing["controls"])) == (1, 180, {"swapped", "centre"})
    assert accuracy["value"] == pytest.approx(100 * sum(right) / len(right), abs=1e-3)
    assert pointing["value"] == pytest.approx(100 * sum(hits) / len(hits), abs=0.12)  # the cache holds half precision


def test_a_folder_of_new_photos_is_scored_whole_and_the_fitted_one_on_its_test_split(bird_folder, command):
    shutil.copytree("images/train", "photos")
    command("fit", "photos", "--method", "black-box", "--backbone", "tiny-birds", "--epochs", 1, "--out", "run")
    shutil.copytree("images/test", "new")
    shutil.copytree(example_folder() / "images/test", "new", dirs_exist_ok=True)
    for folder, count in (("photos", 12), ("new", 12 + 180)):
        assert command("audit", "run", folder, "--json", "audit.json", *QUICK)[0] == 0
        assert json.loads(Path("audit.json").read_text())["metrics"]["accuracy"]["n"] == count


def test_a_spreadsheets_list_and_labels(run, command, tmp_path):
    photos = sorted((example_folder() / "images/test").glob("*/04[01].jpg"))
    listed = [
        f"{path};{path.parent.name.upper()};{' II' if n % 2 else 'ii' if n % 4 else 'V'}"
        for n, path in enumerate(photos)
    ]
    labels = [f"{path};Red  Crown;{'yes' if path.parent.name.startswith('red') else 'no'}" for path in photos[4:]]
    for name, lines in (
        ("list.csv", ["Image;Class;Skin Type", *listed]),
        ("labels.csv", ["image;concept;present", *labels]),
    ):
        (tmp_path / name).write_text("\r\n".join(lines), encoding="utf-8-sig")
    arguments = "--labels", tmp_path / "labels.csv", "--by", "skin type", "--json", tmp_path / "a.json"
    assert command("audit", run, tmp_path / "list.csv", *arguments, *QUICK)[0] == 0
    stored = json.loads((tmp_path / "a.json").read_text())
    assert {value: row["accuracy"]["n"] for value, row in stored["by"]["skin type"].items()} == {"II": 18, "V": 6}
    assert stored["concepts"]["red crown"]["concept_auroc"]["n"] == 20 and "labels for 1 of 27" in stored["judge"]


def test_a_console_without_unicode_still_gets_the_verdict(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True))
    assert main(["audit", str(run), str(example_folder() / "images"), *map(str, QUICK)]) == 0
    assert b"Can it be trusted?" in console.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--by", "site"], "no column 'site'"),
        (["--top", "0"], "top is 0"),
        (["--clicks", "clicks.csv", "--json", "clicks.csv"], "one of the tables"),
        (["--json", "a", "--html", "a"], "its own file"),
    ],
)
def test_mistakes_get_a_line_and_lose_nothing(run, bird_folder, command, arguments, words):
    before = Path("clicks.csv").read_bytes()
    status, _, error = command("audit", run, example_folder() / "images", *arguments)
    assert status == 2 and words in error and error.count("\n") == 1 and Path("clicks.csv").read_bytes() == before
