"""The focused model on findings and on attributes, scored on the test photos.

    python benchmarks/leaves_and_cells.py FOLDER [leaves] [draws] [mixed] [cells]

FOLDER holds coffee5/, wbc5/ and cub50/, whose birds stand for photos of something else.
"""

import argparse
import logging
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import concept_xai as cx
from concept_xai.core.model import Model, explain_samples
from concept_xai.data.dataset import Dataset, Mark


def leaves(folder: Path, **tables: Any) -> Dataset:
    tables = {"concepts": "concepts.csv", "clicks": "clicks-20.csv", **tables}
    return cx.load_data(folder / "coffee5", **{name: folder / "coffee5" / file for name, file in tables.items()})


def with_lesion_masks(data: Dataset, folder: Path) -> Dataset:
    """The test photos get their masks as marks, and the others none."""
    masks = {path.stem: path for path in (folder / "coffee5/masks").rglob("*.png")}
    marks = {s.name: (Mark("lesion", mask=masks[s.path.stem], values=("2",)),) for s in data.split("test")}
    return replace(data, samples=tuple(replace(s, marks=marks.get(s.name, ())) for s in data.samples))


def explanations(model: Model[Any], data: Dataset) -> Iterator[cx.Explanation]:
    return explain_samples(model, data.split("test"))


def figures(model: Model[Any], data: Dataset, *names: str) -> str:
    metrics = cx.audit(model, data, sample=0).metrics
    controls = {name: ", ".join(f"{k} {c.value:.1f}" for k, c in metrics[name].controls.items()) for name in names}
    return "; ".join(f"{name} {metrics[name].value:.1f} ({controls[name]})" for name in names)


def leaf_figures(model: Model[Any], folder: Path) -> str:
    judged = with_lesion_masks(leaves(folder), folder)
    return figures(model, judged, "accuracy", "findings_shown", "regions_real", "regions_area")


def report_leaves(folder: Path) -> None:
    model = cx.fit(data := leaves(folder))
    print(leaf_figures(model, folder))
    found, absent = list(explanations(model, data)), dict.fromkeys(model.concepts, False)
    healthy = torch.cat([some.intervene(absent).predictions == model.classes.index("healthy") for some in found])
    birds = model.explain([s.path for s in cx.load_data(folder / "cub50").split("test")[::28]]).unfamiliar or ()
    flags = [flag for some in found for flag in some.unfamiliar or ()]
    print(f"healthy without symptoms: {int(healthy.sum())} of {len(healthy)}")
    print(f"unfamiliar: {sum(flags)} of {len(flags)} leaves, {sum(birds)} of {len(birds)} birds")


def report_draws(folder: Path) -> None:
    """Other sets of five marked leaves of each disease."""
    data = leaves(folder, clicks="points.csv")
    for seed in (1, 2, 3):
        rng, marked = random.Random(seed), [s for s in data.split("train") if s.marks and s.class_name != "healthy"]
        by_class = ([s.name for s in marked if s.class_name == name] for name in data.classes)
        kept = {name for names in by_class if names for name in rng.sample(names, 5)}
        own = replace(data, samples=tuple(s if s.name in kept else replace(s, marks=()) for s in data.samples))
        print(f"draw {seed}: {leaf_figures(cx.fit(own), folder)}")


def report_mixed(folder: Path) -> None:
    model = cx.fit(data := leaves(folder, labels="image_concepts.csv"))
    present = torch.cat([some.presence > 0.5 for some in explanations(model, data)])
    truth = data.truth(data.split("test")) == 1
    mixed, extra = truth.sum(dim=1) > 1, (present & ~truth).any(dim=1)
    print(f"with labels: {leaf_figures(model, folder)}")
    print(f"all diseases found on {int((present | ~truth).all(dim=1)[mixed].sum())} of {int(mixed.sum())} mixed leaves")
    print(f"one that is not labelled on {int(extra.sum())} of {len(extra)} leaves")


def report_cells(folder: Path) -> None:
    data = cx.load_data(folder / "wbc5", labels=folder / "wbc5/attributes.csv")
    for seed in range(3):
        model = cx.fit(data, seed=seed)
        print(f"seed {seed}: {figures(model, data, 'accuracy', 'attribute_accuracy', 'attribute_f1', 'atypical')}")


def main() -> None:
    reports = {"leaves": report_leaves, "draws": report_draws, "mixed": report_mixed, "cells": report_cells}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    for row in arguments.rows or reports:
        reports[row](arguments.folder)


if __name__ == "__main__":
    main()
