"""The focused model on findings and on attributes, scored on the test photos.

    python benchmarks/leaves_and_cells.py FOLDER [leaves] [draws] [mixed] [tiles] [cells]

FOLDER holds coffee5/, tiles6/, wbc5/ and cub50/, whose birds stand for photos of something else.
"""

import argparse
import logging
import random
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import concept_xai as cx
from concept_xai.core.model import Model, explain_samples
from concept_xai.data.dataset import Dataset, Mark


def load(folder: Path, **tables: str | None) -> Dataset:
    files: dict[str, Any] = {name: file and folder / file for name, file in tables.items()}
    return cx.load_data(folder, concepts=folder / "concepts.csv", **files)


def leaves(folder: Path, **tables: str | None) -> Dataset:
    return load(folder / "coffee5", **{"clicks": "clicks-20.csv", **tables})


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


def report_findings(title: str, models: Iterable[Model[Any]], judged: Dataset) -> Model[Any]:
    """Print the mean and the deviation of each figure, and return the last of the `models`."""
    names = (
        "accuracy",
        "miss_rate",
        "false_alarms",
        "abnormal_auroc",
        "findings_shown",
        "regions_real",
        "regions_area",
    )
    rows = []
    for model in models:
        metrics = cx.audit(model, judged, sample=0, training_sample=0).metrics
        rows.append({name: metrics[name].value for name in names if name in metrics})
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    spreads = {name: f" ± {statistics.stdev(values):.1f}" if rows[1:] else "" for name, values in columns.items()}
    print(f"{title}:", "; ".join(f"{k} {statistics.fmean(v):.1f}{spreads[k]}" for k, v in columns.items()), flush=True)
    return model


def seeds(data: Dataset, **settings: Any) -> Iterator[Model[Any]]:
    return (cx.fit(data, seed=seed, **settings) for seed in range(3))


def report_flags_and_controls(model: Model[Any], data: Dataset, folder: Path) -> None:
    birds = model.explain([s.path for s in cx.load_data(folder / "cub50").split("test")[::28]]).unfamiliar or ()
    found = list(explanations(model, data))
    unfamiliar, review = (sum(sum(getattr(some, name)) for some in found) for name in ("unfamiliar", "review"))
    print(f"of {len(data.split('test'))} photos, {unfamiliar} are unfamiliar and {review} to be looked at")
    print(f"of {len(birds)} birds, {sum(birds)} are unfamiliar")
    print(figures(model, data, "accuracy", "miss_rate", "false_alarms", "abnormal_auroc"), flush=True)


def report_tiles(folder: Path) -> None:
    data, judged = load(folder / "tiles6", clicks="clicks-25.csv"), load(folder / "tiles6", regions="regions.csv")
    report_flags_and_controls(report_findings("with clicks", seeds(data), judged), data, folder)
    report_findings("without marks", seeds(load(folder / "tiles6")), judged)
    report_findings("with a recall of 0.95", seeds(data, recall=0.95), judged)


def report_leaves(folder: Path) -> None:
    data, judged = leaves(folder), with_lesion_masks(leaves(folder), folder)
    report_flags_and_controls(report_findings("with clicks", seeds(data), judged), data, folder)
    report_findings("without marks", seeds(leaves(folder, clicks=None)), judged)


def report_draws(folder: Path) -> None:
    """Other sets of five marked leaves of each disease."""
    data = leaves(folder, clicks="points.csv")
    for seed in (1, 2, 3):
        rng, marked = random.Random(seed), [s for s in data.split("train") if s.marks and s.class_name != "healthy"]
        by_class = ([s.name for s in marked if s.class_name == name] for name in data.classes)
        kept = {name for names in by_class if names for name in rng.sample(names, 5)}
        own = replace(data, samples=tuple(s if s.name in kept else replace(s, marks=()) for s in data.samples))
        report_findings(f"draw {seed}", [cx.fit(own)], with_lesion_masks(leaves(folder), folder))


def report_mixed(folder: Path) -> None:
    model = cx.fit(data := leaves(folder, labels="image_concepts.csv"))
    present = torch.cat([some.presence > 0.5 for some in explanations(model, data)])
    truth = data.truth(data.split("test")) == 1
    mixed, extra = truth.sum(dim=1) > 1, (present & ~truth).any(dim=1)
    report_findings("with labels", [model], with_lesion_masks(leaves(folder), folder))
    print(f"all diseases found on {int((present | ~truth).all(dim=1)[mixed].sum())} of {int(mixed.sum())} mixed leaves")
    print(f"one that is not labelled on {int(extra.sum())} of {len(extra)} leaves")


def report_cells(folder: Path) -> None:
    data = cx.load_data(folder / "wbc5", labels=folder / "wbc5/attributes.csv")
    for seed in range(3):
        model = cx.fit(data, seed=seed)
        print(f"seed {seed}: {figures(model, data, 'accuracy', 'attribute_accuracy', 'attribute_f1', 'atypical')}")


def main() -> None:
    reports = {"leaves": report_leaves, "draws": report_draws, "mixed": report_mixed}
    reports |= {"tiles": report_tiles, "cells": report_cells}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    for row in arguments.rows or reports:
        reports[row](arguments.folder)


if __name__ == "__main__":
    main()
