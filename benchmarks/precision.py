"""What bfloat16 does to accuracy, pointing and predictions, on the test photos of the birds, the leaves and the cells.

    python benchmarks/precision.py SAMPLES [cub50] [coffee5] [wbc5]

A processor without bfloat16 would take hours to emulate it. There each product is computed in single precision from
the same bfloat16 inputs and rounded back to bfloat16, which is the arithmetic that the instructions do.
"""

import argparse
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder, has_bfloat16
from concept_xai.core.model import Model, explain_samples
from concept_xai.data.dataset import Dataset
from concept_xai.training.evaluation import score_peaks

TABLES = {  # for the fit, and what takes their place for the test
    "cub50": ({"concepts": "concepts.csv", "clicks": "clicks-20.csv"}, {}),
    "coffee5": ({"concepts": "concepts.csv", "clicks": "clicks-20.csv"}, {"clicks": "points.csv"}),
    "wbc5": ({"labels": "attributes.csv"}, {}),
}
PRODUCTS = ("addmm", "mm", "bmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu")


class QuickEmulation(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ not in PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs or {})
        exact = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, exact)


def load(folder: Path, tables: dict[str, str]) -> Dataset:
    paths: dict[str, Any] = {name: folder / file for name, file in tables.items()}
    return cx.load_data(folder, **paths)


def outputs(model: Model[Any], data: Dataset, precision: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The test photos' predictions (photos,) and peaks (photos, concepts, 2)."""
    model.backbone_precision, photos = precision, data.split("test")
    found = [(e.predictions, e.peak) for e in explain_samples(model, photos)]
    return torch.cat([each for each, _ in found]), torch.cat([each for _, each in found])


def rows(folder: Path) -> Iterator[str]:
    tables, for_testing = TABLES[folder.name]
    data = load(folder, tables)
    exact = cx.fit(data, device="cpu", options={"backbone_precision": "fp32"})
    with nullcontext() if has_bfloat16(torch.device("cpu")) else QuickEmulation():  # type: ignore[no-untyped-call]
        Encoder(exact.backbone, "bf16").source(data.samples)
    halved = cx.fit(data, device="cpu", options={"backbone_precision": "bf16"})
    tested = load(folder, tables | for_testing)
    photos, (predictions, peaks) = tested.split("test"), outputs(exact, tested, "fp32")
    reach = torch.tensor([min(photo.size) / 14 for photo in photos])[:, None]
    for name, model, precision in (("fp32", exact, "fp32"), ("fp32", exact, "bf16"), ("bf16", halved, "bf16")):
        own, own_peaks = outputs(model, tested, precision)
        score = score_peaks([model.classes[k] for k in own], own_peaks, photos, tested, exact.backbone.view)
        moved = ((own_peaks - peaks).norm(dim=2) > reach).float().mean()
        changes = f"{int((own != predictions).sum())} of {len(photos)} predictions changed, {moved:.1%} of peaks moved"
        yield f"{folder.name}, fitted in {name}, read in {precision}: {score}; {changes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", type=Path)
    parser.add_argument("sets", nargs="*", default=list(TABLES))
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    for name in arguments.sets:
        for row in rows(arguments.samples / name):
            print(row, flush=True)


if __name__ == "__main__":
    main()
