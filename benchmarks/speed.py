"""Each cost on this machine, as a ratio to its baseline from the same run.

    python benchmarks/speed.py FOLDER [ROW]...

FOLDER is a sample of CUB with concepts.csv and clicks-20.csv. Each row starts with an empty cache, and with its
downloads done. The first two rows, `targets` and `python`, give the table in docs/speed.md.
"""

import argparse
import logging
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import commands
import growth
import numpy as np
import open_clip
import torch
import transformers
from commands import Row, ratio, scratch
from PIL import Image, ImageOps
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder, has_bfloat16
from concept_xai.backbones.sources import DEFAULT_BACKBONE, load_backbone
from concept_xai.cli.outputs import write_explanations
from concept_xai.core.model import explain_batches
from concept_xai.core.options import Options
from concept_xai.data.dataset import Dataset
from concept_xai.data.geometry import upsample
from concept_xai.data.images import open_photo
from concept_xai.teachers.clip import ClipTeacher

BFLOAT16 = has_bfloat16(torch.device("cpu"))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def birds(folder: Path, clicks: str = "clicks-20.csv") -> Dataset:
    return cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / clicks)


def briefly(folder: Path, method: str, backbone: str) -> Any:
    """A model for 72 concepts, from the 20 clicked photos. It sees the centre square."""
    data = birds(folder)
    few = replace(data, samples=tuple(sample for sample in data.samples if sample.marks))
    return cx.fit(few, method, teacher="clicks", backbone=backbone, view="centre", epochs=1, device="cpu")


class Scores(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.model.read(self.model.backbone(pixels)).scores


def maps(folder: Path) -> Iterator[Row]:
    model, photo = briefly(folder, "lcbm", "resnet50.a1_in1k"), birds(folder).split("test")[0].path
    ours = statistics.median(seconds(lambda: upsample(model.explain(photo).attention, 224)) for _ in range(15))
    pixels = model.backbone.view.pixels([open_photo(photo)])
    with GradCAM(Scores(model.requires_grad_()), [model.backbone.network.layer4]) as cam:
        cam(pixels, [ClassifierOutputTarget(0)])
        theirs = seconds(lambda: [cam(pixels, [ClassifierOutputTarget(k)]) for k in range(len(model.concepts))])
    gain = f"{theirs / ours:.0f} ({theirs:.1f} s / {ours:.3f} s)"
    yield f"pytorch-grad-cam / our {len(model.concepts)} maps", gain, "at least 150"


def explaining(model: Any, photos: Sequence[Path]) -> float:
    return seconds(
        lambda: write_explanations(
            (pair[0] for pair in explain_batches(model, model.photo_encoder.stream(photos))), scratch() / "out.json"
        )
    )


def large_photos(folder: Path) -> Iterator[Row]:
    """The sample's photos are enlarged, and given as much noise as makes their files as long as a phone's."""
    model, rng = briefly(folder, "focused", DEFAULT_BACKBONE), np.random.default_rng(0)
    noise, large, small = rng.integers(-9, 10, (3000, 4000, 1), np.int16), [], []
    for number, sample in enumerate(birds(folder).split("test")[:96]):
        enlarged = np.asarray(ImageOps.fit(open_photo(sample.path), (4000, 3000)))
        photo = Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8))
        large.append(scratch() / f"large {number}.jpg")
        small.append(scratch() / f"small {number}.jpg")
        photo.save(large[-1], quality=90)
        photo.resize((341, 256), reducing_gap=2).save(small[-1], quality=90)
    megabytes = statistics.fmean(path.stat().st_size for path in large) / 1e6
    times = [explaining(model, photos) for photos in (large, small)]
    yield f"explain, 12 megapixels ({megabytes:.1f} MB) / 256 px", ratio(times[0], times[1]), "at most 2"


def fit_in_python(folder: Path) -> Iterator[Row]:
    """As in a notebook, where the libraries have been imported and the data has been loaded."""
    passes, first_data, data = list[int](), birds(folder), birds(folder, "clicks-20b.csv")

    def count(module: nn.Module, inputs: Any) -> None:
        if isinstance(module, nn.Conv2d):
            passes.append(len(inputs[0]))

    first = seconds(lambda: cx.fit(first_data, device="cpu"))
    with nn.modules.module.register_module_forward_pre_hook(count):
        second = seconds(lambda: cx.fit(replace(data, concepts=data.concepts[2:]), device="cpu"))
    yield "in Python: second fit / first", ratio(second, first), "at most 0.12"
    yield "its passes over photos", str(sum(size for size in passes if size > 1)), "0"  # a lone one is the test pattern


def crops(folder: Path) -> Iterator[Row]:
    data, grid = birds(folder), Encoder(load_backbone(nn.AvgPool2d(32)), "auto")  # 7 by 7, like the crops
    photos, tower = data.split("train")[:4], open_clip.create_model("ViT-B-16-quickgelu").visual.eval()
    ready, teacher = torch.randn(49, 3, 224, 224), ClipTeacher(grid, Options.clip_model).fit(data, photos)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16)
    with torch.inference_mode(), autocast:
        tower(ready[:4])
        before = seconds(lambda: (tower(ready), tower(ready)))
    ours = seconds(lambda: teacher.scores(photos))
    with torch.inference_mode(), autocast:
        yield (
            "CLIP's crops / its tower",
            ratio(ours, before + seconds(lambda: (tower(ready), tower(ready)))),
            "at most 1.1",
        )
    teacher.fit(replace(data, concepts=data.concepts[2:]), photos)
    yield "again with other concepts / first", ratio(seconds(lambda: teacher.scores(photos)), ours), "near 0"


def help_text(folder: Path) -> Iterator[Row]:
    command = [sys.executable, "-X", "importtime", str(Path(sys.executable).with_name("concept-xai")), "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    yield "modules of torch that --help imports", str(sum("torch" in line for line in imports)), "0"


ROWS = {"targets": commands.targets, "python": fit_in_python, "maps": maps, "crops": crops, "help": help_text}
ROWS |= {"large": large_photos, "busy": commands.beside_busy_processes, "table": commands.table_growth}
ROWS |= {"growth": growth.ten_times, "wide": growth.wide}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    logging.getLogger("concept_xai").setLevel("ERROR")
    transformers.logging.disable_progress_bar()
    extensions = {"AVX512-BF16": torch.cpu._is_avx512_bf16_supported(), "AMX": torch.cpu._is_amx_tile_supported()}
    instructions = [torch.backends.cpu.get_cpu_capability(), *("no " * (not has) + n for n, has in extensions.items())]
    precision = "bfloat16" if BFLOAT16 else "single precision"
    machine = f"{platform.machine()} ({', '.join(instructions)}), {precision}, {torch.get_num_threads()} threads"
    print(f"{machine}, torch {torch.__version__}, concept_xai {cx.__version__}")
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["CONCEPT_XAI_CACHE"] = cache
            for work, figure, target in ROWS[name](arguments.folder.resolve()):
                print(f"{work:<44} {figure:<32} {target}", flush=True)


if __name__ == "__main__":
    main()
