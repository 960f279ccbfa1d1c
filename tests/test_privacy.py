"""What is made to be passed on holds no private folder, no patient and no single photo's features."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import concept_xai as cx
from concept_xai.core.familiarity import FamiliarPhotos
from concept_xai.data.tables import write_table
from concept_xai.teachers.tiny_clip import tiny_clip

pytestmark = pytest.mark.usefixtures("brief_audits", "brief_heads")


def test_shared_files_name_no_folder_and_no_patient(bird_folder, command):
    private = bird_folder / "dr_private"
    clip = shutil.copytree(tiny_clip(), private / "clip")
    files = sorted(Path(shutil.move("images", private)).rglob("*.jpg"))
    rows = [(file, file.parent.name, file.parts[-3], f"mrn{7000 + n // 3}") for n, file in enumerate(files)]
    write_table(Path("list.csv"), ["image", "class", "split", "patient"], rows)
    networks = ["--backbone", clip, "--set", f"clip_model={clip}", "--epochs", 1]
    rivals = f"black-box,labo+clip_model={private / 'gone'}"
    tables, audit = ["list.csv", "--concepts", "concepts.csv"], ["--json", "out/a.json", "--html", "out/a.html"]
    for words in (
        ["fit", *tables, "--method", "cbm", *networks, "--out", "out/run"],
        ["explain", "out/run", private / "images/test", files[-1], "--html", "out/report.html"],
        ["examples", "out/run", private / "images/test", "--count", 1, "--html", "out/examples.html"],
        ["audit", "out/run", "list.csv", "--sample", 0, "--by", "patient", *audit],
        ["export", "out/run", "--card", "--audit", "out/a.json"],
        ["compare", *tables, "--methods", rivals, "--seeds", 1, "--backbone", "tiny-birds", "--out", "out"],
    ):
        assert command(*words)[0] == 0
    Path("out/python.html").write_text(cx.load("out/run").explain(files[:2]).html(), encoding="utf-8")
    for file in [*Path("out").glob("*.*"), *Path("out/run").iterdir()]:
        assert b"dr_private" not in file.read_bytes() and b"mrn70" not in file.read_bytes(), file
    assert f"{files[0].parent.name}/{files[0].name}" in Path("out/report.html").read_text(encoding="utf-8")
    assert json.loads(Path("out/run/config.json").read_bytes())["backbone"]["name"] == "clip"
    assert len(load_file("out/run/model.safetensors")["familiar.centres"]) == 1  # of 12 patients


@pytest.mark.parametrize("size", [1, 3])
def test_each_stored_centre_mixes_at_least_ten_groups(size):
    """With tokens at right angles, a centre shows which photos went into it."""
    groups = torch.arange(150) // size
    centres = FamiliarPhotos.fit(torch.eye(150), groups).centres
    members = (centres > 0).float() @ F.one_hot(groups).float() > 0
    assert members.sum(dim=1).min() >= 10 and (members.sum(dim=0) == 1).all() and len(centres) > 3
