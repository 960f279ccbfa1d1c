"""Photos a second when fine-tuning a ResNet-50 on a GPU, each beside its baseline from the same process.

    python benchmarks/gpu_speed.py [--photos N] [--epochs N]

The photos are generated birds at CUB's usual size, as JPEG files, and the weights are random: nothing is downloaded.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F

import concept_xai as cx
from concept_xai.backbones.backbone import Backbone, Origin, View
from concept_xai.data.dataset import Concept, Dataset, Mark, Sample
from concept_xai.data.images import open_photo
from concept_xai.datasets.birds import BIRD_CONCEPTS, Bird
from concept_xai.teachers.clip import crop_boxes, cut_crops, cut_crops_on
from concept_xai.training.loop import train
from concept_xai.training.networks import Networks, make_training_data
from concept_xai.training.planning import plan_fit

SIZE, CLASSES, GPU = (500, 375), tuple(f"class {number}" for number in range(50)), torch.device("cuda")
PAPER = {"backbone_precision": "fp32", "batch_size": 8}


def draw(folder: Path, number: int) -> Sample:
    drawing, path = Bird.random(number).draw(SIZE), folder / f"{number}.jpg"
    drawing.image.save(path, quality=90)
    marks = tuple(Mark(part, point=point) for part, point in drawing.points.items())
    return Sample(path.name, path, CLASSES[number % 50], "train", annotations=marks, size=SIZE, digest=path.name)


def clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def summary(start: float, ends: list[float], photos: int) -> tuple[float, float]:
    """The photos a second of the median epoch after the first, and the seconds of the whole."""
    return photos / statistics.median(after - before for before, after in pairwise(ends)), ends[-1] - start


def ours(data: Dataset, method: str, options: Mapping[str, object], epochs: int) -> tuple[float, float]:
    """What `fit` does once the backbone is loaded: reading the photos, teaching and training."""
    backbone = Backbone(timm.create_model("resnet50", num_classes=0), View(), Origin("resnet50", "timm", {})).to(GPU)
    ends, start = list[float](), clock()
    plan = plan_fit(data, method, "annotations", {"epochs": epochs, "validation": 0, **options}, True, 0)
    model: Any = plan.method_class(backbone, data.classes, plan.requirements.concepts, plan.options).to(GPU)
    model.on_epoch_end = lambda *_: ends.append(clock())
    train(model, make_training_data(plan, Networks(backbone, None, None)))
    return summary(start, ends, len(data.samples))


def bare(data: Dataset, epochs: int) -> tuple[float, float]:
    """A loop with nothing of ours, on one batch that is already on the GPU: the most that the network allows."""
    network: Any = timm.create_model("resnet50", num_classes=50).to(GPU, memory_format=torch.channels_last)
    optimiser, classes = torch.optim.AdamW(network.parameters(), fused=True), torch.randint(50, (32,), device=GPU)
    pixels, ends, start = torch.randn(32, 224, 224, 3, device=GPU).permute(0, 3, 1, 2), [], clock()
    for _ in range(epochs):
        for _ in range(len(data.samples) // 32):
            with torch.autocast("cuda", torch.bfloat16):
                loss = F.cross_entropy(network(pixels), classes)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        ends.append(clock())
    return summary(start, ends, len(data.samples))


def crops_a_second(cut: Callable[..., torch.Tensor], data: Dataset) -> float:
    photos, times = [open_photo(sample.path) for sample in data.samples[:21]], []
    for photo in photos:
        cut(photo, crop_boxes(photo.size, 56), 224).to(GPU)
        times.append(clock())
    return 49 / statistics.median(after - before for before, after in pairwise(times))


def compare(data: Dataset, epochs: int) -> None:
    ours(replace(data, samples=data.samples[:64]), "lcbm", {}, 2)  # loads the GPU's libraries
    rates = {}
    for name, work in {
        "bare loop, batch 32": partial(bare, data),
        "paper's recipe": partial(ours, data, "lcbm", PAPER),
        **{
            f"{method}{label}": partial(ours, data, method, options)
            for label, options in (
                ("", {}),
                (", batch 128", {"batch_size": 128}),
                (", compiled", {"compile_backbone": 1}),
            )
            for method in ("lcbm", "black-box")
        },
    }.items():
        rates[name], seconds = work(epochs)
        print(f"{name:<22} {rates[name]:6.0f} photos/s, {seconds:5.1f} s in all", flush=True)
    for label in ("", ", batch 128", ", compiled"):
        cost, gain = rates[f"black-box{label}"] / rates[f"lcbm{label}"], rates[f"lcbm{label}"] / rates["paper's recipe"]
        print(f"lcbm{label}: {cost:.2f} times a plain fine-tune's time, {gain:.1f} times the paper's recipe's rate")
    here, there = (crops_a_second(cut, data) for cut in (cut_crops, partial(cut_crops_on, GPU)))
    print(f"CLIP's crops: {there:.0f} a second on the GPU, {there / here:.0f} times Pillow's rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=1536)
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU")
    logging.getLogger("concept_xai").setLevel("ERROR")
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor() as pool:
            samples = tuple(pool.map(partial(draw, Path(folder)), range(arguments.photos), chunksize=16))
        parts = list(BIRD_CONCEPTS.values())
        concepts = tuple(Concept(f"concept {k}", parts[k % len(parts)], CLASSES[k % 4 :: 4]) for k in range(72))
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, concept_xai {cx.__version__}")
        compare(Dataset(CLASSES, samples, concepts), arguments.epochs)


if __name__ == "__main__":
    main()
