"""The building blocks work as the manual says, outside `fit`."""

import importlib
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from concept_xai.teachers.base import AnnotationsTeacher

MANUAL = (Path(__file__).parents[1] / "docs/blocks.md").read_text(encoding="utf-8")
LOOP, INTERVAL = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
ROWS = dict(re.findall(r"^\| \[`([\w.]+)`\]\(.*?\) \| (.*?) \|", MANUAL, re.MULTILINE))


def test_the_manuals_loop_trains_an_lcbm_that_points(birds, focused):
    def arrays(split):
        photos = [replace(photo, marks=photo.annotations) for photo in birds.split(split)]
        grid = focused.photo_encoder.source(photos)(photos).grid
        teacher = AnnotationsTeacher(focused.photo_encoder).fit(birds, photos)
        return grid.flatten(1, 2), teacher.scores(photos), birds.class_indices(photos), teacher.places(photos)

    def trained(code):
        torch.manual_seed(0)
        exec(code, scope := {"features": features, "teacher": teacher, "labels": labels, "classes": len(birds.classes)})
        found = scope["layer"].read(unseen, scope["standardise"])
        on_part = (places / places.amax(dim=1, keepdim=True)).gather(1, found.attention.argmax(dim=1, keepdim=True))
        hits = (on_part[:, 0] > 0.3)[birds.truth(birds.split("test")) == 1]
        return scope, (scope["head"](found.scores).argmax(dim=1) == truth).float().mean(), hits.float().mean()

    (features, teacher, labels, _), (unseen, _, truth, places) = arrays("train"), arrays("test")
    scope, accuracy, pointing = trained(LOOP)
    *_, control = trained(LOOP.replace("0.5 * locality_loss", "0 * locality_loss"))
    assert accuracy > 0.85 and pointing > control + 0.3

    exec(INTERVAL, scope)
    right = (scope["logits"].argmax(dim=1) == labels).double().mean().item()
    estimate = scope["estimate"]
    assert estimate.low <= estimate.value <= estimate.high and estimate.value == pytest.approx(right)


def test_every_listed_name_exists():
    assert {"core.layers", "metrics.association"} <= set(ROWS)  # the tables were read
    for path, names in ROWS.items():
        assert set(re.findall(r"`(\w+)`", names)) <= set(importlib.import_module(f"concept_xai.{path}").__all__)


def test_layers_and_losses_import_only_torch():
    paths = ", ".join(f"concept_xai.{path}" for path in ROWS if not path.startswith("metrics"))
    code = f"import sys, torch; before = set(sys.modules); import {paths}; print(*set(sys.modules) - before)"
    added = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in added} - sys.stdlib_module_names == {"concept_xai", "lazy_loader"}
