"""What OpenAI's CLIP teaches about where concepts are, on CUB or a sample of it, beside CUB's own part points.

    python benchmarks/clip_birds.py FOLDER [--every N] [--photos N] [--seeds N]

FOLDER holds CUB_200_2011/ and concepts.csv. CLIP reads 49 crops of each training photo, so a CPU needs a part of it.
"""

import argparse
import itertools
import logging
import statistics
from dataclasses import replace
from pathlib import Path

import torch

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.core.explanation import find_peaks
from concept_xai.core.options import Options
from concept_xai.data.dataset import Dataset
from concept_xai.teachers.clip import ClipTeacher
from concept_xai.training.evaluation import Evaluation, score_peaks
from concept_xai.utils.devices import choose_device

ROWS: list[tuple[str, str, dict[str, object]]] = [
    ("lcbm", "clip", {}),
    ("lcbm", "clip", {"alpha": 0}),
    ("lcbm", "clip", {"subject": "bird", "centre_scores": True}),
    ("lcbm", "annotations", {}),
    ("focused", "clip", {}),
    ("focused", "annotations", {}),
]


def part_of(data: Dataset, every: int, photos: int) -> Dataset:
    """Every so many classes, with their first training photos and all their test photos."""
    classes = data.classes[::every]
    training = [s for name in classes for s in [s for s in data.split("train") if s.class_name == name][:photos]]
    return replace(
        data, classes=classes, samples=(*training, *(s for s in data.split("test") if s.class_name in classes))
    )


def own_pointing(data: Dataset, subject: str, centre: bool) -> Evaluation:
    """The pointing of the teacher's maps themselves, on the training photos."""
    backbone = load_backbone(torch.nn.Conv2d(3, 1, 32, 32)).to(choose_device(None))  # it only sets the grid, 7 by 7
    photos = data.split("train")
    teacher = ClipTeacher(Encoder(backbone), Options.clip_model, subject=subject, centre_scores=centre).fit(
        data, photos
    )
    maps = (teacher.scores([photo])[0].T.unflatten(1, (7, 7)) for photo in photos)
    peaks = [cx.Geometry(photo.size, 1).to_photo(find_peaks(own)) for photo, own in zip(photos, maps, strict=True)]
    return score_peaks([photo.class_name for photo in photos], torch.stack(peaks), photos, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every so many classes")
    parser.add_argument("--photos", type=int, default=1000, help="training photos of each")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    whole = cx.load_data(arguments.folder / "CUB_200_2011", concepts=arguments.folder / "concepts.csv")
    data = part_of(whole, arguments.every, arguments.photos)
    print(data)
    for subject, centre in itertools.product(("", "bird"), (False, True)):
        own = own_pointing(data, subject, centre)
        figures = f"pointing {own.pointing:.1f}, swapped {own.swapped:.1f}, centre {own.centre:.1f}"
        print(f"the teacher, subject={subject!r}, centre_scores={centre}: {figures}", flush=True)
    logging.getLogger("concept_xai").setLevel("ERROR")
    for method, teacher, options in ROWS:
        models = (cx.fit(data, method, teacher=teacher, seed=seed, options=options) for seed in range(arguments.seeds))
        audits = [cx.audit(model, data, sample=0, training_sample=0).metrics for model in models]
        columns = {name: [each[name].value for each in audits] for name in ("accuracy", "pointing")}
        columns |= {name: [each["pointing"].controls[name].value for each in audits] for name in ("swapped", "centre")}
        spread = statistics.stdev if arguments.seeds > 1 else lambda _: 0
        figures = ", ".join(f"{name} {statistics.fmean(v):.1f} ± {spread(v):.1f}" for name, v in columns.items())
        print(f"{method}, {teacher} {options or ''}: {figures}", flush=True)


if __name__ == "__main__":
    main()
