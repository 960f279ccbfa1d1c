"""What the names teacher achieves and costs on CUB or a sample of it.

    python benchmarks/names.py FOLDER [fit] [words] [clicks] [lcbm] [teacher] [models] [cost]

FOLDER holds CUB_200_2011/, concepts.csv and clicks-20.csv. `fit`, `words`, `clicks` and `lcbm` score models on the test
photos. `teacher` and `models` score the teacher itself on the training photos that its dense model did not see, or on
all where it saw all.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from scipy.stats import spearmanr

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.core.model import Model, explain_samples
from concept_xai.core.options import Options
from concept_xai.data.dataset import Dataset
from concept_xai.teachers.names import NamesTeacher, spread_over_classes
from concept_xai.training.evaluation import Evaluation, score_explanations, score_peaks
from concept_xai.training.view_choice import choose_view
from concept_xai.utils.devices import choose_device
from concept_xai.utils.messages import batches

TWO_WORDS = {"beak": "bill", "breast": "chest"}
MANY_WORDS = TWO_WORDS | {"belly": "abdomen", "crown": "cap", "nape": "hindneck", "leg": "foot", "back": "mantle"}
MODELS = (Options.names_model, Options.clip_model)


def reworded(data: Dataset, words: Mapping[str, str]) -> Dataset:
    """Other `words` for some parts, in the concepts' names and in the points that score them too."""

    def swap(text: str) -> str:
        return " ".join(words.get(word, word) for word in text.split())

    concepts = (replace(c, name=swap(c.name), part=swap(c.part or "")) for c in data.concepts)
    samples = (
        replace(s, annotations=tuple(replace(m, part=swap(m.part)) for m in s.annotations)) for s in data.samples
    )
    return replace(data, concepts=tuple(concepts), samples=tuple(samples))


def fit(data: Dataset, method: str = "focused", seed: int = 0, **options: object) -> Model[Any]:
    return cx.fit(data, method, teacher="names", subject="bird", seed=seed, options=options)


def score(model: Model[Any], data: Dataset, part: str | None = None) -> Evaluation:
    photos = data.split("test")
    judged = replace(data, concepts=tuple(c for c in data.concepts if part in (None, c.part)))
    return score_explanations(explain_samples(model, photos), photos, judged)


def report_fit(data: Dataset) -> None:
    for seed in (2, 1, 0):
        print(f"seed {seed}: {score(model := fit(data, seed=seed), data)}")
    confidence = model.provenance.confidence
    pointing = [score(model, data, part).pointing for part in confidence]
    for part, own in zip(confidence, pointing, strict=True):
        print(f"{part}: confidence {confidence[part]:.2f}, pointing {own:.1f}")
    print(f"Spearman's correlation: {spearmanr(list(confidence.values()), pointing).statistic:.2f}")


def report_words(data: Dataset) -> None:
    for words in (TWO_WORDS, MANY_WORDS):
        own = reworded(data, words)
        print(f"{', '.join(words.values())}: {score(fit(own), own)}")


def report_clicks(data: Dataset, folder: Path) -> None:
    confidence = fit(data, epochs=1, refit=False).provenance.confidence
    parts = sorted(confidence, key=confidence.__getitem__)[:4]
    clicked = cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / "clicks-20.csv")
    marks = {s.name: tuple(m for m in s.marks if m.part in parts) for s in [s for s in clicked.samples if s.marks][::2]}
    own = replace(data, samples=tuple(replace(s, marks=marks.get(s.name, ())) for s in data.samples))
    print(f"{', '.join(parts)} clicked on {len(marks)} photos: {score(cx.fit(own, subject='bird'), data)}")


def report_lcbm(data: Dataset) -> None:
    for alpha in (0.5, 0):
        print(f"lcbm, alpha {alpha}: {score(fit(data, 'lcbm', alpha=alpha), data)}")


def own_pointing(data: Dataset, judged: Dataset, model: str = Options.names_model, subject: str = "bird") -> Evaluation:
    """The teacher's points for `data`, scored by the concepts of `judged`."""
    training = data.split("train")
    encoder = Encoder(choose_view(data, training, whole=True).apply(load_backbone().to(choose_device(None))), "auto")
    source, finder = encoder.source(training), NamesTeacher(encoder, model, subject=subject).fit_finder(data, training)
    seen = {photo.name for photo in spread_over_classes(training, Options.names_photos)}
    photos = [photo for photo in training if photo.name not in seen] or training
    points = torch.cat([finder.locate(source(batch).grid)[0][:, finder.target_of] for batch in batches(photos, 32)])
    peaks = torch.stack([encoder.view.frame(p.size).to_photo(rows) for p, rows in zip(photos, points, strict=True)])
    return score_peaks([photo.class_name for photo in photos], peaks, photos, judged, encoder.view)


def report_teacher(data: Dataset) -> None:
    def without(**fields: Any) -> Dataset:
        return replace(data, concepts=tuple(replace(concept, **fields) for concept in data.concepts))

    print(f"the whole table: {own_pointing(data, data)}")
    print(f"no subject: {own_pointing(data, data, subject='')}")
    print(f"no class column: {own_pointing(without(classes=None), data)}")
    print(f"no part column: {own_pointing(without(part=None), data)}")
    print(f"neither: {own_pointing(without(classes=None, part=None), data)}")
    for count in (5, 2):
        few = data.with_classes(data.classes[:: len(data.classes) // count])
        print(f"{count} classes: {own_pointing(few, few)}")


def report_models(data: Dataset) -> None:
    for model in MODELS:
        print(f"{model}: {own_pointing(data, data, model)}")


def report_cost(folder: Path) -> None:
    """Each command, with an empty cache."""
    for flags in ("--clicks clicks-20.csv", "--teacher names --subject bird"):
        with tempfile.TemporaryDirectory() as scratch:
            command = ["fit", "CUB_200_2011", "--concepts", "concepts.csv", *flags.split(), "--out", f"{scratch}/run"]
            script, settings = Path(sys.executable).with_name("concept-xai"), {"CONCEPT_XAI_CACHE": scratch}
            start = time.perf_counter()
            child = subprocess.Popen([script, *command], cwd=folder, env=os.environ | settings, stdout=sys.stderr)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("The fit failed.")
            print(f"{flags}: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def main() -> None:
    reports = {
        "fit": lambda: report_fit(data),
        "words": lambda: report_words(data),
        "clicks": lambda: report_clicks(data, folder),
        "lcbm": lambda: report_lcbm(data),
        "teacher": lambda: report_teacher(data),
        "models": lambda: report_models(data),
        "cost": lambda: report_cost(folder),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help="by default, all")
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    folder: Path = arguments.folder
    data: Dataset = cx.load_data(folder / "CUB_200_2011", concepts=folder / "concepts.csv")
    for row in arguments.rows or reports:
        reports[row]()


if __name__ == "__main__":
    main()
