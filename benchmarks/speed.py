"""Each cost on this machine, as a ratio to its baseline from the same process.

    python benchmarks/speed.py FOLDER [maps] [explain] [fit] [crops] [help] [growth] [wide]

FOLDER is a sample of CUB with concepts.csv and clicks-20.csv. Each row starts with an empty cache, and with its imports
and downloads done. A bare network gets the same files, opened and scaled by Pillow, in batches of 16.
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

import growth
import open_clip
import torch
import transformers
from PIL import Image, ImageOps
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn
from torchvision.transforms.functional import normalize, to_tensor

import concept_xai as cx
from concept_xai.backbones.backbone import View
from concept_xai.backbones.sources import DEFAULT_BACKBONE
from concept_xai.cli.outputs import write_explanations
from concept_xai.core.model import explain_stream
from concept_xai.core.options import Options
from concept_xai.data.dataset import Dataset
from concept_xai.data.geometry import upsample
from concept_xai.data.images import open_photo
from concept_xai.teachers.clip import Clip, ClipTeacher
from concept_xai.utils.console import batches

Row = tuple[str, str, str]  # the work, the figure and the target


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(ours: float, baseline: float) -> str:
    return f"{ours / baseline:.2f} ({ours:.1f} s / {baseline:.1f} s)"


def birds(folder: Path, clicks: str = "clicks-20.csv") -> Dataset:
    return cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / clicks)


def briefly(folder: Path, method: str, backbone: str) -> Any:
    """A model for 72 concepts, from the 20 clicked photos. What it has learnt does not change its speed."""
    data = birds(folder)
    few = replace(data, samples=tuple(sample for sample in data.samples if sample.marks))
    return cx.fit(few, method, teacher="clicks", backbone=backbone, epochs=1, device="cpu")


@torch.inference_mode()
def bare(network: nn.Module, photos: Sequence[Path]) -> None:
    for batch in batches(photos, 16):
        views = [to_tensor(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))) for path in batch]
        network(normalize(torch.stack(views), list(View.mean), list(View.std)))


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


def explain(folder: Path) -> Iterator[Row]:
    model, photos = briefly(folder, "focused", DEFAULT_BACKBONE), [s.path for s in birds(folder).split("test")[:200]]
    network, out = transformers.AutoModel.from_pretrained(DEFAULT_BACKBONE), Path(os.environ["CONCEPT_XAI_CACHE"])
    bare(network, photos[:16])
    before = seconds(lambda: bare(network, photos[:96]))  # half before and half after, against a drifting machine
    ours = seconds(lambda: write_explanations(explain_stream(model, photos, []), out / "out.json"))
    yield (
        "explain, with JSON / backbone",
        ratio(ours, before + seconds(lambda: bare(network, photos[96:]))),
        "at most 1.15",
    )


def fit(folder: Path) -> Iterator[Row]:
    def other() -> None:
        data = birds(folder, sorted(folder.glob("clicks-20*.csv"))[0].name)
        cx.fit(replace(data, concepts=data.concepts[2:]), device="cpu")

    network = transformers.AutoModel.from_pretrained(DEFAULT_BACKBONE)
    photos, passes = [sample.path for sample in birds(folder).split("train")], list[int]()
    bare(network, photos[:16])
    before = seconds(lambda: bare(network, photos[:752]))
    first = seconds(lambda: cx.fit(birds(folder), device="cpu"))
    yield "first fit / backbone", ratio(first, before + seconds(lambda: bare(network, photos[752:]))), "at most 1.3"

    def count(module: nn.Module, inputs: Any) -> None:
        if isinstance(module, nn.Conv2d):
            passes.append(len(inputs[0]))

    with nn.modules.module.register_module_forward_pre_hook(count):
        second = seconds(other)
    yield "second fit / first", ratio(second, first), "at most 0.2"
    yield "its passes over photos", str(sum(size for size in passes if size > 1)), "0"  # a lone one is the test pattern


def crops(folder: Path) -> Iterator[Row]:
    data, clip = birds(folder), Clip(Options.clip_model, torch.device("cpu"))
    photos, tower = data.split("train")[:4], open_clip.create_model("ViT-B-16-quickgelu").visual.eval()
    ready, teacher = torch.randn(49, 3, 224, 224), ClipTeacher(data, photos, clip, Options.crop_size, 7)
    with torch.inference_mode():
        tower(ready[:4])
        before = seconds(lambda: (tower(ready), tower(ready)))
    ours = seconds(lambda: teacher.scores(photos))
    with torch.inference_mode():
        yield (
            "CLIP's crops / its tower",
            ratio(ours, before + seconds(lambda: (tower(ready), tower(ready)))),
            "at most 1.1",
        )
    teacher = ClipTeacher(replace(data, concepts=data.concepts[2:]), photos, clip, Options.crop_size, 7)
    yield "again with other concepts / first", ratio(seconds(lambda: teacher.scores(photos)), ours), "near 0"


def help_text(folder: Path) -> Iterator[Row]:
    command = [sys.executable, "-X", "importtime", str(Path(sys.executable).with_name("concept-xai")), "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    yield "modules of torch that --help imports", str(sum("torch" in line for line in imports)), "0"


ROWS = {"maps": maps, "explain": explain, "fit": fit, "crops": crops, "help": help_text}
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
    machine = f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    print(f"{machine}, torch {torch.__version__}, concept_xai {cx.__version__}")
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["CONCEPT_XAI_CACHE"] = cache
            for work, figure, target in ROWS[name](arguments.folder):
                print(f"{work:<40} {figure:<32} {target}", flush=True)


if __name__ == "__main__":
    main()
