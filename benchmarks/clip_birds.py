"""What LCBM's defaults rest on, and why its precision is low. No test photo is used.

    python benchmarks/clip_birds.py FOLDER {size,defaults,view,precision}

FOLDER holds cub50/. The data is the 400 training photos of the experiments' `cub50-clip`, in four folds, and the maps
are scored as in the paper's section 4.2, on the centre square except in `view`. `size` trains on 40 of them, whose
crops CLIP reads at both sizes, and scores the others.
"""

import argparse
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.core.batches import Batch, TrainingData
from concept_xai.core.explanation import find_peaks
from concept_xai.core.layers import concept_loss
from concept_xai.core.model import Model, explain_batches
from concept_xai.data.dataset import Concept, Dataset, Sample
from concept_xai.datasets.cub_concepts import cub_concepts
from concept_xai.methods.lcbm import LCBM, PAPER_BACKBONE
from concept_xai.metrics.concepts import top_concepts, top_precision
from concept_xai.papers.datasets import load_set
from concept_xai.teachers.base import Teacher
from concept_xai.teachers.clip import PAPER_CLIP, ClipTeacher
from concept_xai.training.evaluation import score_peaks


class NonNegativeHead(LCBM):
    """A concept can only speak for a class."""

    method = "lcbm-non-negative"

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        self.head.weight.data.clamp_(min=0)
        return super().losses(batch)

    def on_fit_end(self, train_data: TrainingData) -> None:
        self.head.weight.data.clamp_(min=0)


class OwnConcepts(Teacher):
    """Puts the concepts of a photo's class before all others."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def scores(self, samples: Sequence[Sample]) -> Tensor:
        return self.batch.teacher.scores(samples) + 2 * self.batch.truth.cpu()[:, None]


class OwnShortlist(LCBM):
    """CLIP shortlists among the class's own concepts."""

    method = "lcbm-own-shortlist"

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return super().losses(replace(batch, teacher=OwnConcepts(batch)))


class WithConceptLoss(LCBM):
    """Each score is also trained to say whether the photo's class has the concept."""

    method = "lcbm-concept-loss"

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        weighted = len(self.concepts) * concept_loss(self.read(batch.features).scores, batch.truth)
        return super().losses(batch) | {"concept": weighted}


def resplit(data: Dataset, training: Sequence[int], scored: Sequence[int]) -> Dataset:
    """The training photos of `data`, split anew by their places in their class."""
    seen: Counter[str] = Counter()
    samples = []
    for sample in data.split("train"):
        place = seen[sample.class_name]
        seen[sample.class_name] += 1
        if place in (*training, *scored):
            samples.append(replace(sample, split="train" if place in training else "test"))
    return replace(data, samples=tuple(samples))


def folds(data: Dataset, photos: int = 15) -> list[Dataset]:
    """Each with so many training `photos` of a class."""
    return [resplit(data, [n for n in range(20) if n % 4 != fold][:photos], range(fold, 20, 4)) for fold in range(4)]


def lenient_precision(model: Model[Any], data: Dataset) -> float:
    """A concept counts if the class has one on the same part with the same colour or shape, whatever the pattern."""
    photos = data.split("test")
    endings = [concept.name.split()[-2:] for concept in data.concepts]
    alike = torch.tensor([[float(first == second) for first in endings] for second in endings])
    batches = explain_batches(model, model.photo_encoder.stream_samples(photos))
    picked = torch.cat([top_concepts(one.contributions(), one.scores) for one, _ in batches])
    return 100 * top_precision(picked, (data.truth(photos) @ alike).clamp(max=1)).item()


def report(
    title: str, splits: Sequence[Dataset], method: type[LCBM] = LCBM, view: str = "centre", **settings: Any
) -> None:
    """Print the means over `splits`, each fitted with a seed of its own."""
    options = {"subject": "bird", "clip_size": 112, "validation": 0} | settings
    means: dict[str, float] = defaultdict(float)
    for seed, data in enumerate(splits):
        model = cx.fit(data, method, seed=seed, options=options, teacher="clip", view=view)
        metrics = cx.audit(model, data, pairs="contribution", sample=0, training_sample=0).metrics
        figures = {name: metrics[name].value for name in ("accuracy", "inclusion", "pointing", "precision")}
        figures |= {f"{name} swapped": metrics[name].controls["swapped"].value for name in ("inclusion", "pointing")}
        figures["precision at random"] = metrics["precision"].controls["random"].value
        figures["precision, lenient"] = lenient_precision(model, data)
        figures["precision by score"] = metrics["precision_by_score"].value
        for name, value in figures.items():
            means[name] += value / len(splits)
    print(f"{title}: {'; '.join(f'{name} {means[name]:.1f}' for name in sorted(means))}", flush=True)


def teacher_figures(data: Dataset, size: int) -> Iterator[str]:
    """How CLIP's own scores do on the training photos."""
    photos = data.split("train")
    encoder = Encoder(load_backbone(PAPER_BACKBONE), "auto")
    scores = ClipTeacher(encoder, PAPER_CLIP, subject="bird", clip_size=size).fit(data, photos).scores(photos)
    maps = scores.mT.unflatten(2, (7, 7))
    peaks = [cx.Geometry(photo.size, 1).to_photo(find_peaks(own)) for photo, own in zip(photos, maps, strict=True)]
    result = score_peaks([photo.class_name for photo in photos], torch.stack(peaks), photos, data)
    yield f"pointing {result.pointing:.1f}, swapped {result.swapped:.1f}"
    truth = data.truth(photos)
    own = truth.gather(1, scores[:, 24].topk(4).indices).mean()
    yield f"the class has {own:.1%} of the middle crop's four best concepts, and {truth.mean():.1%} of all"


def compare_sizes(data: Dataset, folder: Path) -> None:
    few = resplit(data, range(2), range(2, 20))
    for size in (224, 112):
        print(f"CLIP at {size} px: {'; '.join(teacher_figures(few, size))}", flush=True)
        report(f"LCBM taught at {size} px", [few] * 3, clip_size=size)


def compare_defaults(data: Dataset, folder: Path) -> None:
    report("our defaults", folds(data))
    report("without the loss", folds(data), alpha=0)
    report("without the auxiliary loss", folds(data), beta=0)
    report("without a subject", folds(data), subject="")
    report("without the 1/HW", folds(data), temperature=1)


def compare_views(data: Dataset, folder: Path) -> None:
    for view in ("whole", "centre"):
        report(f"with the view {view}", folds(data), view=view)


def study_precision(data: Dataset, folder: Path) -> None:
    print(f"CLIP: {'; '.join(teacher_figures(data, 112))}", flush=True)
    photos = data.split("train")
    teacher = ClipTeacher(Encoder(load_backbone(PAPER_BACKBONE), "auto"), PAPER_CLIP, clip_size=112).fit(data, photos)
    shares = teacher.scores(photos).topk(7).indices.flatten().bincount(minlength=len(data.concepts)) / len(photos) / 49
    listed = (f"{concept.name} {share:.1%}" for concept, share in zip(data.concepts, shares, strict=True))
    print(f"With the paper's recipe, the crops that shortlist each concept: {'; '.join(listed)}", flush=True)
    known = {concept.name for concept in data.concepts}
    further = [Concept(c.name, c.part, ()) for c in cub_concepts(folder / "cub50") if c.name not in known]
    report(f"{len(known) + len(further)} concepts", folds(replace(data, concepts=(*data.concepts, *further))))
    report("a third of the photos", folds(data, photos=5))
    report("a sparse head", folds(data), concepts_per_class=10)
    report("a non-negative head", folds(data), NonNegativeHead)
    report("the class's own shortlist", folds(data), OwnShortlist)
    report("a concept loss", folds(data), WithConceptLoss)


STUDIES = {"size": compare_sizes, "defaults": compare_defaults, "view": compare_views, "precision": study_precision}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=STUDIES)
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    STUDIES[arguments.study](load_set("cub50-clip", arguments.folder), arguments.folder)
