"""Photos a second when fine-tuning a ResNet-50 on a GPU, each beside its baseline from the same process.

    python benchmarks/gpu_speed.py [--photos N] [--epochs N] [--brief] [--rehearse]

The photos are generated birds at CUB's usual size, as JPEG files, and the weights are random: nothing is downloaded.
--brief leaves out the larger batch and the compiled backbone. --rehearse lets the CPU stand in, to try this script.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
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
from concept_xai.backbones.backbone import Backbone, Origin
from concept_xai.backbones.encoder import Encoder, has_bfloat16
from concept_xai.data.dataset import Concept, Dataset, Mark, Sample
from concept_xai.data.geometry import View
from concept_xai.data.images import open_photo
from concept_xai.datasets.birds import BIRD_CONCEPTS, Bird
from concept_xai.teachers.clip import crop_boxes, cut_crops, cut_crops_on
from concept_xai.training.fitting import train_once
from concept_xai.training.planning import Networks, plan_fit

SIZE, CLASSES = (500, 375), tuple(f"class {number}" for number in range(50))
VARIANTS: dict[str, dict[str, object]] = {
    "": {},
    ", batch 128": {"batch_size": 128},
    ", compiled": {"compile_backbone": 1},
}
PAPER = {"backbone_precision": "fp32", "batch_size": 8}


def draw(folder: Path, number: int) -> Sample:
    drawing, path = Bird.random(number).draw(SIZE), folder / f"{number}.jpg"
    drawing.image.save(path, quality=90)
    marks = tuple(Mark(part, point=point) for part, point in drawing.points.items())
    return Sample(path.name, path, CLASSES[number % 50], "train", annotations=marks, size=SIZE, digest=path.name)


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def summary(start: float, ends: list[float], photos: int) -> tuple[float, float]:
    """The photos a second of the median epoch after the first, and the seconds of the whole."""
    return photos / statistics.median(after - before for before, after in pairwise(ends)), ends[-1] - start


def ours(
    device: torch.device, data: Dataset, method: str, options: Mapping[str, object], epochs: int
) -> tuple[float, float]:
    """What `fit` does once the backbone is loaded: reading the photos, teaching and training."""
    backbone = Backbone(timm.create_model("resnet50", num_classes=0), View(), Origin("resnet50", "timm", {})).to(device)
    ends, start = list[float](), clock()
    options = {"epochs": epochs, "validation": 0, **options}
    plan = plan_fit(data, method, teacher="annotations", options=options, finetune=True)
    timed = type("Timed", (plan.method_class,), {"on_epoch_end": lambda *_: ends.append(clock())})
    encoder = Encoder(backbone)
    networks = Networks(encoder, plan.teacher(encoder).fit(plan.data, plan.photos), None)
    train_once(replace(plan, method_class=timed), networks)
    return summary(start, ends, len(data.samples))


def bare(device: torch.device, data: Dataset, epochs: int) -> tuple[float, float]:
    """A loop with nothing of ours, on one batch that is already on the GPU: the most that the network allows."""
    network: Any = timm.create_model("resnet50", num_classes=50).to(device, memory_format=torch.channels_last)
    optimiser, classes = torch.optim.AdamW(network.parameters(), fused=True), torch.randint(50, (32,), device=device)
    pixels, ends, start = torch.randn(32, 224, 224, 3, device=device).permute(0, 3, 1, 2), [], clock()
    for _ in range(epochs):
        for _ in range(len(data.samples) // 32):
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
                loss = F.cross_entropy(network(pixels), classes)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        ends.append(clock())
    return summary(start, ends, len(data.samples))


def crops_a_second(device: torch.device, cut: Callable[..., torch.Tensor], data: Dataset) -> float:
    photos, times = [open_photo(sample.path) for sample in data.samples[:21]], []
    for photo in photos:
        cut(photo, crop_boxes(photo.size, 56), 224).to(device)
        times.append(clock())
    return 49 / statistics.median(after - before for before, after in pairwise(times))


def compare(device: torch.device, data: Dataset, epochs: int, labels: Sequence[str]) -> None:
    ours(device, replace(data, samples=data.samples[:64]), "lcbm", {}, 2)  # loads the GPU's libraries
    rates = {}
    for name, work in {
        "bare loop, batch 32": partial(bare, device, data),
        "paper's recipe": partial(ours, device, data, "lcbm", PAPER),
        **{
            f"{method}{label}": partial(ours, device, data, method, VARIANTS[label])
            for label in labels
            for method in ("lcbm", "black-box")
        },
    }.items():
        rates[name], seconds = work(epochs)
        print(f"{name:<22} {rates[name]:7.1f} photos/s, {seconds:5.1f} s in all", flush=True)
    for label in labels:
        cost, gain = rates[f"black-box{label}"] / rates[f"lcbm{label}"], rates[f"lcbm{label}"] / rates["paper's recipe"]
        print(f"lcbm{label}: {cost:.2f} times a plain fine-tune's time, {gain:.1f} times the paper's recipe's rate")
    here, there = (crops_a_second(device, cut, data) for cut in (cut_crops, partial(cut_crops_on, device)))
    print(f"CLIP's crops: {there:.0f} a second on the GPU, {there / here:.0f} times Pillow's rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=1536)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--brief", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("this needs a CUDA GPU")
    logging.getLogger("concept_xai").setLevel("ERROR")
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor() as pool:
            samples = tuple(pool.map(partial(draw, Path(folder)), range(arguments.photos), chunksize=16))
        parts = list(BIRD_CONCEPTS.values())
        concepts = tuple(Concept(f"concept {k}", parts[k % len(parts)], CLASSES[k % 4 :: 4]) for k in range(72))
        name = "CPU" if arguments.rehearse else torch.cuda.get_device_name()
        print(f"{name}, torch {torch.__version__}, concept_xai {cx.__version__}")
        device, labels = torch.device("cpu" if arguments.rehearse else "cuda"), [""] if arguments.brief else [*VARIANTS]
        compare(device, Dataset(CLASSES, samples, concepts), arguments.epochs, labels)


if __name__ == "__main__":
    main()
