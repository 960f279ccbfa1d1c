"""The rows of speed.py on time and memory as the data grows. Each fit has a process of its own.

The backbone is one layer with the output of DINOv2-small. The real one costs the same for each photo, and would only
hide how the rest grows. The photos are copies of the sample's, with their names appended so that
no two share a cache entry.
"""

import logging
import multiprocessing
import os
import random
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from torch import nn

import concept_xai as cx
from concept_xai.cli.outputs import write_explanations
from concept_xai.core.model import explain_batches
from concept_xai.data.dataset import Dataset, Sample
from concept_xai.data.tables import write_table


def copied(folder: Path, copies: int) -> tuple[Path, Dataset, list[tuple[str, Sample]]]:
    """A folder with the photos and the clicks, the sample, and each copy's name with its original."""
    data = cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / "clicks-20.csv")
    (out := Path(os.environ["CONCEPT_XAI_CACHE"], f"{copies} copies")).mkdir()
    photos = [(f"{copy}-{number}.jpg", s) for copy in range(copies) for number, s in enumerate(data.samples)]
    for name, sample in photos:
        (out / name).write_bytes(sample.path.read_bytes() + name.encode())
    clicks = [(name, m.part, *m.point) for name, s in photos[: len(data.samples)] for m in s.marks if m.point]
    write_table(out / "clicks.csv", ["image", "part", "x", "y"], clicks)
    return out, data, photos


def job(folder: Path, epochs: int, explained: int) -> tuple[float, float]:
    """Its seconds, and the gigabytes of its whole process at their peak."""
    logging.getLogger("concept_xai").setLevel("ERROR")
    fit, start = cx.fit, time.perf_counter()
    data = cx.load_data(folder / "images.csv", concepts=folder / "concepts.csv", clicks=folder / "clicks.csv")
    model = fit(data, backbone=nn.Conv2d(3, 384, 14, 14), epochs=epochs, device="cpu")
    if photos := [sample.path for sample in data.split("test")[:explained]]:
        write_explanations(
            (pair[0] for pair in explain_batches(model, model.photo_encoder.stream(photos))),
            folder / "out.json",
            folder / "out.html",
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak / 1e9


def apart(folder: Path, epochs: int, explained: int = 0) -> tuple[float, float]:
    # A fresh server's children do not inherit this process's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(job, folder, epochs, explained).result()


def ten_times(folder: Path) -> Iterator[tuple[str, str, str]]:
    found = []
    for copies in (1, 10):
        out, _, photos = copied(folder, copies)
        write_table(out / "images.csv", ["image", "class", "split"], [(n, s.class_name, s.split) for n, s in photos])
        (out / "concepts.csv").write_bytes((folder / "concepts.csv").read_bytes())
        os.environ["CONCEPT_XAI_CACHE"] = str(out / "cache")
        found.append(apart(out, epochs=4))
        os.environ["CONCEPT_XAI_CACHE"] = str(out.parent)
    (seconds, memory), (more_seconds, more_memory) = found
    yield (
        "ten times the photos: time",
        f"{more_seconds / seconds:.1f} ({more_seconds:.0f} s / {seconds:.0f} s)",
        "at most 11",
    )
    yield "and peak memory", f"{more_memory / memory:.2f} ({more_memory:.2f} GB / {memory:.2f} GB)", "at most 1.3"


def wide(folder: Path) -> Iterator[tuple[str, str, str]]:
    (out, data, photos), rng = copied(folder, 1), random.Random(0)
    photos.sort(key=lambda photo: not photo[1].marks)
    rows = [(name, f"class {n % 1000}", "train" if n < 1000 else "test") for n, (name, _) in enumerate(photos[:1200])]
    write_table(out / "images.csv", ["image", "class", "split"], rows)
    parts = [concept.part for concept in data.concepts]
    table = [
        (f"class {c}", f"concept {k}", parts[k % len(parts)]) for k in range(4000) for c in rng.sample(range(1000), 10)
    ]
    write_table(out / "concepts.csv", ["class", "concept", "part"], table)
    seconds, memory = apart(out, epochs=1, explained=200)
    yield "4,000 concepts and 1,000 classes: GB", f"{memory:.1f} ({seconds:.0f} s)", "under 8"
