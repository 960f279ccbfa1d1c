"""The study kit, from a run to its results. All answers here are simulated."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

import concept_xai as cx
from concept_xai.study.answers import read_answers, simulated_answers
from concept_xai.study.design import Study, read_study, read_vocabulary

TERMS = read_vocabulary(None)
STUDY = Study("s-test", TERMS, ["one", "two", "three"])
ROWS = list(csv.reader(io.StringIO(simulated_answers(STUDY, 6))))


def write(path, rows, encoding="utf-8", **form):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **form).writerows(rows)
    return Path(path)


def codes(*paths, study=STUDY):
    tables, _ = read_answers(paths, TERMS, study)
    return np.stack(list(tables.values())).tolist()


@pytest.fixture
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = [
        [[terms.index(cell) for cell in row[3 + k :: 3]] for row in ROWS[1:]] for k, terms in enumerate(TERMS.values())
    ]
    assert codes(write("clean.csv", ROWS)) == expected
    return expected


def export(heading):
    """As a form gives it, with `heading` for the titles."""
    titles = [heading.format(n=n, what=what) for n in (1, 2, 3) for what in ("Body parts", "Colour", "action")]
    body = [[f"2026/01/0{n} 9:00:00 AM GMT", "No", *row[3:]] for n, row in enumerate(ROWS[1:], 1)]
    return [["Timestamp", "Are you colour blind?", *titles], *body]


@pytest.mark.parametrize(
    "heading",
    [
        "Q{n} {what}",
        "Concept {n} [{what}]",
        "{n}. Of the 5 photos, which {what};\nchoose one",
        "{what}",
        "Top-5: {what}?",
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_forms_export_reads_like_the_surveys_files(clean, heading, delimiter):
    path = write("form.csv", export(heading), "utf-8-sig", delimiter=delimiter, quoting=csv.QUOTE_ALL)
    assert codes(path) == codes(path, study=None) == clean


def test_files_as_people_keep_them(clean, capsys):
    shouted = [[f" {cell.upper().replace('GRAY', 'Grey')} " for cell in row[:2:-1]] for row in ROWS]
    assert codes(write("typed.csv", [["My study of color"], [], *shouted, [], [""] * 9])) == clean
    singles = [write(f"{n}.csv", [ROWS[0], row], "utf-8-sig", quoting=csv.QUOTE_ALL) for n, row in enumerate(ROWS[1:])]
    Path("joined.csv").write_bytes(b"".join(path.read_bytes() for path in singles))
    assert codes(*singles) == codes(Path("joined.csv")) == codes(*singles, Path("clean.csv")) == clean
    assert "counted once: 6" in capsys.readouterr().err
    rows = export("Q{n} {what}")
    assert codes(write("early.csv", rows[:4]), write("late.csv", rows)) == clean
    assert len(codes(write("twins.csv", [rows[0], rows[1], rows[1]]))[0]) == 2


def changed(row, column, cell):
    return [[cell if (r, c) == (row, column) else old for c, old in enumerate(cells)] for r, cells in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(2, 3, "beek"), "row 3: 'beek' is not among the terms for 'Q1 body part'. Did you mean 'beak'"),
        (changed(2, 3, "head;whole body shape;tail;background"), "Leave one term"),
        (changed(2, 1, "s-other"), "row 3: these are answers to another survey"),
        (changed(0, 9, "Q4 body part"), "another survey"),
        (changed(0, 9, "Q2 body part"), "cannot tell which question"),
        (changed(0, 9, "Q99999 body part"), "cannot tell which question"),
        (changed(0, 9, "body part"), "cannot tell which question"),
        (changed(0, 9, "Q3 color of the body part"), "could be about"),
        (changed(2, 0, ROWS[1][0]), "answered otherwise in bad.csv, row 2"),
        (changed(2, 2, ""), "is simulated"),
        ([ROWS[0], [*ROWS[1], "more"]], "13 cells under 12 columns"),
        (ROWS[:1], "Nobody has answered"),
        (ROWS[1:], "no header"),
        ([["Body part", "Color"], ["head", "red"]], "does not number its questions"),
    ],
)
def test_bad_answers_get_their_row_and_a_fix(clean, rows, message):
    with pytest.raises(cx.InputError, match=message):
        codes(write("bad.csv", rows))


def test_small_counts_and_gaps_are_warned_of_and_large_counts_are_not(clean):
    results = cx.analyse_study(write("gap.csv", changed(1, 4, "")), STUDY, permutations=9, pairs="Colour")
    assert results.paired == "color" and results.categories["color"].counts.sum() == 17
    assert sum("too small" in text for text in results.warnings) == 3 and "color: 1 of 18" in " ".join(results.warnings)
    Path("many.csv").write_text(simulated_answers(STUDY, 800))
    assert not cx.analyse_study("many.csv", STUDY, permutations=9).warnings


def test_names_stay_text_and_a_lone_participant_breaks_nothing(clean):
    odd = "<b>$\\oops{$ Жук"
    study = Study("s-odd", read_vocabulary({f"={odd}": ["=1+1", odd], "part 2": ["a"], "part": ["b"]}), [odd, "x"])
    Path("odd.csv").write_text(text := simulated_answers(study, 1), encoding="utf-8")
    results = cx.analyse_study("odd.csv", study, permutations=9)
    results.save("out")
    cells = [
        cell
        for table in (text, Path("out/chi_square.csv").read_text())
        for row in csv.reader(io.StringIO(table))
        for cell in row
    ]
    assert not [cell for cell in cells if cell.startswith("=")] and "<b>$" not in Path("out/results.html").read_text()
    assert [found.counts.sum() for found in results.categories.values()] == [2, 2, 2]
    assert all(any("SIMULATED" in t.get_text() for t in each.findobj(Text)) for each in results.figures().values())


def test_the_commands_from_a_run_to_results(bird_folder, focused, command):
    focused.save("run")
    Path("terms.csv").write_text("Category;Term\npart;beak\npart;wing\nPart;Beak\n")
    make = ["study", "make", "run", "images/train", "--out", "study", "--vocabulary", "terms.csv", "--questions"]
    assert command(*make, 5)[0] == 0 and "--overwrite" in command(*make, 4)[2]
    earlier = read_study("study")
    assert command("study", "simulate", "study", "--out", "old.csv")[0] == command(*make, 4, "--overwrite")[0] == 0
    study, page = read_study("study"), Path("study/survey.html").read_text()
    assert study.vocabulary == {"part": ["beak", "wing", "none"]} and len(list(Path("study").glob("*.jpg"))) == 4
    assert study.id != earlier.id and not [text for text in (*study.concepts, *focused.classes, ".jpg") if text in page]
    assert "may hold real answers" in command("study", "simulate", "study", "--out", "old.csv")[2]
    assert "another survey" in command("study", "analyse", "old.csv", "--study", "study", "--out", "out")[2]

    Path("birds.csv").write_text(f"participant,study,Q1 action,Q2 action\np-1,{earlier.id},flying,sitting\n")
    assert (
        "birds.csv holds answers to another survey"
        in command("study", "analyse", "birds.csv", "--study", "study", "--out", "out")[2]
    )

    command("study", "simulate", "study", "--out", "answers/made-up.csv", "--participants", 12)
    for spelling in ("analyse", "analyze"):  # the second run finds the first one's table among the answers
        status, printed, _ = command("study", spelling, "answers", "--study", "study", "--out", "answers")
        assert status == 0 and "SIMULATED answers (12 random sets)" in printed
    record = json.loads(Path("answers/results.json").read_text())
    assert record["simulated"] and record["settings"]["permutations"] == 10_000
    assert record["concepts"] == [f"Q{n} {name}" for n, name in enumerate(study.concepts, 1)]
    assert all("SIMULATED" in Path("answers", name).read_text() for name in ("chi_square.csv", "results.html"))

    Path("mine").mkdir()
    Path("mine/results.json").write_text("{}")
    assert "was not written by" in command("study", "analyse", "answers", "--study", "study", "--out", "mine")[2]


def test_a_model_without_maps_has_no_study(small, tmp_path):
    model = cx.fit(small, "cbm", backbone="tiny-birds", epochs=1, options={"pool": "token"})
    with pytest.raises(cx.InputError, match="two concepts with a map"):
        cx.make_study(model, small, tmp_path / "study")


def test_a_stored_study_opens_with_the_same_results(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parent / "stored/study-1", tmp_path / "study"))
    stored, now = json.loads((folder / "results.json").read_text()), cx.analyse_study(folder, folder).record()
    assert now["concepts"] == stored["concepts"] and now["simulated"]
    for name, then in stored["categories"].items():
        assert now["categories"][name]["counts"] == then["counts"]
        assert now["categories"][name]["chi_square"] == pytest.approx(then["chi_square"])
    for text, message in (('{"concept_xai_study": 2}', "newer"), ('{"concept_xai_study": 1', "not the key")):
        (folder / "study.json").write_text(text)
        with pytest.raises(cx.InputError, match=message):
            read_study(folder)
