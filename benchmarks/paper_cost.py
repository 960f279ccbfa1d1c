"""What each experiment would cost at paper scale on this machine's best device, from its measured rates.

    python benchmarks/paper_cost.py

It times each backbone with random weights in single precision, and multiplies by the photos, the configs' epochs and
three seeds. Heads, decoding and audits are left out. Early stopping ends most of LCBM's fits far sooner.
"""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import open_clip
import timm
import torch

from concept_xai.data.dataset import Dataset
from concept_xai.methods.registry import find_method
from concept_xai.papers import configs
from concept_xai.papers.context import ExperimentContext, FitConfig
from concept_xai.papers.scales import Scale
from concept_xai.utils.devices import choose_device
from concept_xai.utils.text import markdown_table

DEVICE = choose_device(None)
PHOTOS = {"cub": 5994, "stanford-cars": 8144, "fitzpatrick17k": 9896, "imagenet-animal": 510_530}
PHOTOS |= {"cifar100": 50_000, "imagenet": 1_281_167, "places365": 1_803_460, "fish": 26_000, "cub-cropped-50": 1500}


@cache
def rate(backbone: str, training: bool) -> float:
    """Photos a second."""
    network: Any = open_clip.create_model("ViT-B-16").visual if backbone == "CLIP" else timm.create_model(backbone)
    pixels, ends = torch.randn(32 if DEVICE.type == "cuda" else 4, 3, 224, 224, device=DEVICE), []
    network.to(DEVICE).train(training)
    for _ in range(3):
        with torch.set_grad_enabled(training):
            total = network(pixels).sum()
        if training:
            total.backward()
        float(next(network.parameters()).sum().detach() + total.detach())  # waits for a GPU
        ends.append(time.perf_counter())
    speed = 2 * len(pixels) / (ends[-1] - ends[0])
    print(f"{backbone}, {'training' if training else 'frozen'}: {speed:.1f} photos a second", flush=True)
    return speed


def context(name: str) -> ExperimentContext:
    return ExperimentContext(Scale("paper"), Dataset((), ()), name=name)


def hours(config: FitConfig, photos: int) -> float:
    start = config.backbone
    while isinstance(start, FitConfig):
        start = start.backbone
    if not config.finetune:
        return photos / rate(start, False) / 3600
    epochs = find_method(config.method).options_type.parse(config.options).epochs
    return 3 * epochs * photos / rate(start, True) / 3600


def rows() -> Iterator[tuple[str, str, float]]:
    def crops(photos: int) -> float:
        return 49 * photos / rate("CLIP", False) / 3600

    def bi_ice(name: str, preset: str, size: str = "small") -> float:
        return hours(configs.bi_ice_config(context(name), preset, size), PHOTOS[name])

    for name in configs.LCBM_SETS["paper"]:
        fits = sum(hours(make(context(name)), PHOTOS[name]) for make in (configs.lcbm_config, configs.black_box_config))
        yield "LCBM's Table 1, and all that shares its fits", name, fits + crops(PHOTOS[name])
    lcbm = hours(configs.lcbm_config(context("cub")), PHOTOS["cub"])
    yield "LCBM's Table 4, seven more fits", "cub", 7 * lcbm + crops(PHOTOS["cub"])
    yield "LCBM's Table 13", "cub", lcbm + hours(configs.black_box_config(context("cub")), PHOTOS["cub"])
    for name, size in {"cifar100": "tiny", "cub": "large", "imagenet": "small", "places365": "small"}.items():
        yield "Bi-ICE's Table A-1", name, bi_ice(name, name, size)
    yield "Table A-2 and Figure A-17, three fits", "cub", 3 * bi_ice("cub", "cub-unsupervised")
    yield "Table A-4, three more fits", "imagenet", 3 * bi_ice("imagenet", "imagenet")
    yield "Table A-9 and D.1, one more fit", "cub", bi_ice("cub", "cub", "large")
    yield "Table A-10 and Figure A-2, three fits", "cifar100", 3 * bi_ice("cifar100", "cifar100-superclass", "tiny")
    yield "Figure A-1, two fits on each of five subsets", "imagenet", 6 * bi_ice("imagenet", "imagenet")
    yield "Figure A-3, two more fits", "imagenet", 2 * bi_ice("imagenet", "imagenet")
    yield "Figure A-8", "cub", bi_ice("cub-cropped-50", "cub-unsupervised")
    yield "Figures A-9 to A-13 and E.2, nine fits", "20 of imagenet's classes", 9 * bi_ice("fish", "imagenet")
    yield "D.3 and the other figures, frozen", "cub", hours(configs.analysis_config(context("cub")), PHOTOS["cub"])


if __name__ == "__main__":
    cells = [[items, data, f"{float(f'{cost:.2g}'):,g}"] for items, data, cost in rows()]
    print(markdown_table(["Experiment", "Data", "Hours"], cells, right=()))
