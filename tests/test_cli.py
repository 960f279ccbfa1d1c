"""The commands, as a user types them."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import concept_xai as cx
from concept_xai.cli.outputs import check_outputs
from concept_xai.cli.parser import main, parse_command
from concept_xai.datasets.leaves_and_cells import cells_folder
from concept_xai.methods.registry import BUILT_IN

FIT = ["fit", "images", "--concepts", "concepts.csv", "--clicks", "clicks.csv", "--out", "run"]
QUICK = [*FIT, "--backbone", "tiny-birds", "--epochs", "2"]
PHOTO = "train/red-crowned fantail/000.jpg"


def append(name, text):
    return lambda: Path(name).write_text(Path(name).read_text() + text + "\n")


def test_fit_then_explain(bird_folder, command):
    status, output, _ = command(*QUICK, "--seed", "3", "--set", "focused.place_weight=2", "--balance")
    assert status == 0 and "Method focused, teacher clicks (6 marked photos)" in output
    model = cx.load("run")
    assert (model.options.place_weight, model.options.balance, model.provenance.seed) == (2, True, 3)

    assert (
        command("explain", "run", "images/test", f"images/{PHOTO}", "--json", "o/a.json", "--html", "o/a.html")[0] == 0
    )
    records = json.loads(Path("o/a.json").read_text())
    assert len(records) == Path("o/a.html").read_text().count("data:image/jpeg") == 13
    assert records == model.explain([record["image"] for record in records]).records()
    assert records[-1]["prediction"] in command("explain", "run", f"images/{PHOTO}")[1]


def test_peaks_are_in_pixels_of_the_photo_as_shown(focused, photos, tmp_path, command):
    focused.save(tmp_path / "run")
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.open(photos[0]).rotate(90, expand=True).save(tmp_path / "turned.png", exif=tags)
    command("explain", tmp_path / "run", photos[0], tmp_path / "turned.png", "--json", tmp_path / "out.json")
    plain, turned = (record["concepts"] for record in json.loads((tmp_path / "out.json").read_text()))
    pairs = [(first["peak"], second["peak"]) for first, second in zip(plain, turned, strict=True) if first["peak"]]
    assert len(pairs) >= 5
    assert all(second == pytest.approx(first, abs=0.02) for first, second in pairs)


def leave_one_class():
    Path("images").rename("all")
    Path("images").mkdir()
    Path("all/train/red-crowned fantail").rename("images/fantail")


@pytest.mark.parametrize(
    ("spoil", "extra", "words"),
    [
        (lambda: Path("images").rename("gone"), [], ["no folder", "images"]),
        (leave_one_class, [], ["only one class", "at least two"]),
        (lambda: Path("images", PHOTO).write_text("oops"), [], [PHOTO, "--skip-unreadable"]),
        (lambda: os.truncate(Path("images", PHOTO), 4000), [], [PHOTO, "truncated"]),
        (append("clicks.csv", f"{PHOTO},beak,241,5"), [], ["clicks.csv, row 32", "outside", "240 x 192"]),
        (append("clicks.csv", "train/dodo.jpg,beak,5,5"), [], ["clicks.csv, row 32", "no photo 'train/dodo.jpg'"]),
        (append("concepts.csv", ",pink leg,leg"), ["--teacher", "clicks"], ["'pink leg'", "nobody clicked", "Mark it"]),
        (lambda: Path("concepts.csv").write_text("concept\nred"), [], ["part column"]),
        (lambda: Path("concepts.csv").unlink(), [], ["concepts.csv", "Check the path"]),
        (append("concepts.csv", ",pink beak,baek"), [], ["concepts.csv, row", "'baek'", "Did you mean 'beak'"]),
        (None, ["--view", "wide"], ["centre, whole"]),
        (None, ["--method", "lbcm"], ["Did you mean 'lcbm'"]),
        (None, ["--set", "alpha=0"], ["alpha is for lcbm", "--method"]),
        (None, ["--set", "epoch=3"], ["no option 'epoch'", "epochs"]),
        (None, ["--set", "lcbm.alpha=0"], ["is for lcbm"]),
        (None, ["--set", "alpha"], ["NAME=VALUE"]),
        (None, ["--epochs", "0"], ["epochs", "at least 1"]),
        (None, ["--method", "bi-ice", "--set", "learning_rate=1e39"], ["learning_rate", "from 0 to 1e+30"]),
        (None, ["--device", "abacus"], ["--device cpu"]),
        (None, ["--out", "concepts.csv/run"], ["Cannot write"]),
        (None, ["--out", "images", "--overwrite"], ["not a run"]),
    ],
)
def test_bad_input_gets_a_short_message_before_any_model_is_loaded(bird_folder, command, spoil, extra, words):
    Path("no-model").mkdir()  # loading this backbone would fail, with another message
    if spoil:
        spoil()
    status, _, error = command(*FIT, "--backbone", "no-model", *extra)
    assert status == 2 and len(error.splitlines()) <= 2 and not Path("run").exists()
    assert all(word in error for word in words), error


@pytest.mark.parametrize("extra", [[], ["--backbone", "resnet18"], ["--backbone", "tiny-birds", "--teacher", "clip"]])
def test_a_model_that_cannot_be_downloaded(bird_folder, tmp_path, extra):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    script = Path(sys.executable).with_name("concept-xai")
    done = subprocess.run([script, *FIT, *extra], env=offline, capture_output=True, text=True)
    lines = [line for line in done.stderr.splitlines() if line.strip() and "%|" not in line]
    lines = [line for line in lines if not line.startswith("warning: Classes with too few")]
    assert done.returncode == 2 and len(lines) == 2 and "Cannot load the model" in lines[0], done.stderr


def test_a_class_that_the_concept_table_forgot_is_named(bird_folder, command):
    rows = Path("concepts.csv").read_text().splitlines(keepends=True)
    Path("concepts.csv").write_text("".join(row for row in rows if not row.startswith("red-crowned fantail")))
    status, _, errors = command(*QUICK)
    assert status == 0 and "no concept in the table: 1, such as 'red-crowned fantail'" in errors


def test_an_existing_run_needs_overwrite(bird_folder, command):
    assert command(*QUICK)[0] == 0
    before = Path("run/model.safetensors").read_bytes()
    status, output, error = command(*QUICK, "--seed", "1")
    assert (status, output) == (2, "") and "--overwrite" in error
    assert command("explain", "run", "images/test", "--json", "run/config.json")[0] == 2
    assert Path("run/model.safetensors").read_bytes() == before
    assert command(*QUICK, "--seed", "1", "--overwrite")[0] == 0 and cx.load("run").provenance.seed == 1


def test_going_on_without_unreadable_photos(bird_folder, command):
    Path("images", PHOTO).write_text("oops")
    status, _, error = command(*QUICK, "--skip-unreadable")
    assert status == 0 and PHOTO in error and len(cx.load("run").provenance.trained_on) == 35
    status, _, error = command("explain", "run", Path("images", PHOTO).parent, "--json", "out.json")
    assert status == 2 and PHOTO in error and len(json.loads(Path("out.json").read_text())) == 2


def test_names_stay_text(bird_folder, command):
    name = '<img src=x onerror="alert(1)"> $\\oops{$ & {{ 7 * 7 }}'
    Path("concepts.csv").write_text('concept,part\n"' + name.replace('"', '""') + '",beak')
    assert command(*QUICK)[0] == command("explain", "run", f"images/{PHOTO}", "--html", "out.html")[0] == 0
    texts, attributes = [], set()
    parser = HTMLParser()
    parser.handle_data, parser.handle_starttag = texts.append, lambda _, pairs: attributes.update(dict(pairs))
    parser.feed(Path("out.html").read_text())
    assert any(name in text for text in texts) and "onerror" not in attributes
    assert cx.load("run").explain(f"images/{PHOTO}")._repr_jpeg_().startswith(b"\xff\xd8")


def test_the_demo_leaves_a_template_that_fits(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, _ = command("demo")
    assert status == 0 and all(word in output for word in ("accuracy", "pointing", "swapped", "explanations.html"))
    assert "--overwrite" in command("demo")[2]
    monkeypatch.chdir("demo")
    assert command(*QUICK, "--out", "mine")[0] == 0


def test_the_help_and_the_manual_name_every_method_and_option(released, capsys):
    manual = (Path(__file__).parents[1] / "docs/options.md").read_text(encoding="utf-8")
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    assert ",".join(each.method for each in BUILT_IN) in "".join(capsys.readouterr().out.split())
    for options in (each.options_type for each in BUILT_IN if each.method in released):
        assert not [name for name in (*asdict(options()), *options.PRESETS) if f"`{name}`" not in manual]


def test_help_imports_no_torch():
    script = Path(sys.executable).with_name("concept-xai")
    done = subprocess.run([sys.executable, "-X", "importtime", script, "fit", "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--backbone" in done.stdout
    assert "argparse" in done.stderr and not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_a_users_text_reaches_the_command_as_it_was_typed():
    words = ["--set", "subject=$HOME,*", "--set", "a=b=c", "--out", "first", "--out", "~/@run"]
    call = parse_command(["fit", "*", *words]).keywords
    assert (call["data"], call["out"]) == ("*", "~/@run")
    assert call["training"] == {"set": [("subject", "$HOME,*"), ("a", "b=c")]}


@pytest.mark.parametrize("words", [[], ["study"], FIT[:-2], [*FIT, "--epochs", "2.7"], [*FIT, "--epoch", "2"]])
def test_a_mistyped_command_points_to_the_help(command, words):
    status, _, error = command(*words)
    assert status == 2 and len(error.splitlines()) == 1 and "--help" in error


WRITERS = [("explain", "--csv"), ("explain", "--json"), ("explain", "--html"), ("examples", "--html")]
WRITERS += [("audit", flag) for flag in ("--json", "--html", "--csv", "--latex")]


def test_explain_writes_over_its_own_page_of_a_model_without_concepts(bird_folder, command):
    assert command("fit", "images", "--method", "black-box", "--backbone", "tiny-birds", "--out", "run")[0] == 0
    for _ in range(2):
        assert command("explain", "run", f"images/{PHOTO}", "--html", "page.html")[0] == 0


def test_a_command_writes_over_its_own_output_and_nothing_else_unless_told_to(bird_folder, command):
    def write(name, *flags):
        rest = ["images", "--sample", "0", "--training-sample", "0"] if name == "audit" else [f"images/{PHOTO}"]
        return command(name, "run", *rest, *flags)

    command(*QUICK)
    for name in ("explain", "examples", "audit"):
        Path(f"{name}--html").touch()  # as mktemp leaves it
        assert write(name, *(text for own, flag in WRITERS if own == name for text in (flag, name + flag)))[0] == 0
    Path("mine.json").write_text('[{"image": "a.jpg", "label": "cat"}]')
    Path("mine.html").write_text("<!doctype html><title>Which concepts decided, and where</title>")
    Path("link").symlink_to("clicks.csv")
    files = {name: Path(name).read_bytes() for name in ("concepts.csv", "mine.json", "mine.html", "link")}
    files |= {name + flag: Path(name + flag).read_bytes() for name, flag in WRITERS}
    for name, flag in WRITERS:
        check_outputs(name, {flag[2:]: Path(name + flag)}, [], overwrite=False)
        for other in files.keys() - {name + flag}:
            status, _, error = write(name, flag, other)
            assert status == 2 and f"{other} exists" in error and "--overwrite" in error
    assert files == {name: Path(name).read_bytes() for name in files}
    assert write("explain", "--json", "explain--json", "--html", "explain--html")[0] == 0
    assert write("explain", "--json", "mine.json", "--overwrite")[0] == 0
    assert Path("mine.json").read_bytes() == files["explain--json"]

    Path("to the run").symlink_to("run/config.json")
    os.mkfifo("pipe")
    for kept in ("to the run", f"images/{PHOTO}", "images", "pipe"):
        assert write("explain", "--json", kept, "--overwrite")[0] == 2
    assert "to read" in write("audit", "--clicks", "clicks.csv", "--csv", "link", "--overwrite")[2]


def test_a_comparison_does_not_replace_a_table_of_attributes(tmp_path, command):
    table = Path(shutil.copy(cells_folder() / "attributes.csv", tmp_path))
    compare = ["compare", cells_folder() / "images", "--labels", table, "--backbone", "tiny-birds", "--overwrite"]
    status, _, error = command(*compare, "--out", tmp_path)
    assert status == 2 and "attributes.csv exists" in error and os.listdir(tmp_path) == ["attributes.csv"]
    brief = ["--out", tmp_path / "new", "--methods", "cbm", "--epochs", 1, "--seeds", 1, "--trials", 1]
    assert [command(*compare, *brief)[0] for _ in range(2)] == [0, 0] and (tmp_path / "new/attributes.csv").exists()


def test_the_demo_does_not_take_a_users_folder_for_its_own(tmp_path, command):
    for name in ("truth", "images/train/cat"):
        (tmp_path / name).mkdir(parents=True)
    status, _, error = command("demo", "--out", tmp_path, "--overwrite")
    assert status == 2 and "is not a demo" in error
