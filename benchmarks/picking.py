"""Whether the click tool picks good photos, on CUB or a sample of it. CUB's part points stand in for clicks.

    python benchmarks/picking.py FOLDER [--draws N]

FOLDER holds CUB_200_2011/ and concepts.csv. Each draw picks among half of the training photos, and scores the teacher's
own pointing on 300 of the others. No test photo is read.
"""

import argparse
import logging
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.clicking.selection import PartPrediction, diverse_photos, predict_parts
from concept_xai.core.explanation import find_peaks
from concept_xai.data.dataset import Dataset, Sample, parts_of
from concept_xai.data.geometry import View
from concept_xai.training.evaluation import score_peaks
from concept_xai.training.view_choice import choose_view


def pointing(predictions: list[PartPrediction], data: Dataset, view: View) -> float:
    photos, columns = [g.photo for g in predictions], [parts_of(data).index(c.part or "") for c in data.concepts]
    peaks = torch.stack([view.frame(g.photo.size).to_photo(find_peaks(g.maps))[columns] for g in predictions])
    return score_peaks([photo.class_name for photo in photos], peaks, photos, data, view).pointing


def draw(data: Dataset, encoder: Encoder, seed: int) -> Iterator[tuple[str, float]]:
    def predictions(clicked: list[Sample], others: list[Sample]) -> list[PartPrediction]:
        return predict_parts(data, {photo.name: photo.annotations for photo in clicked}, others, encoder)

    def score(found: list[PartPrediction]) -> float:
        return pointing(found, data, encoder.view)

    photos = random.Random(seed).sample(data.split("train"), len(data.split("train")))
    pool, judged = photos[: len(photos) // 2], photos[-300:]
    varied = diverse_photos(replace(data, samples=tuple(pool)))
    first = predictions(varied[:20], judged)
    doubted = [prediction.photo for prediction in predictions(varied[:20], varied[20:220])[:5]]
    yield "20 random", score(predictions(pool[:20], judged))
    yield "20 varied", score(first)
    yield "  on the least sure tenth", score(first[:30])
    yield "  on the surest tenth", score(first[-30:])
    yield "25 varied", score(predictions(varied[:25], judged))
    yield "20 varied and the 5 least sure", score(predictions(varied[:20] + doubted, judged))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=6)
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    data = cx.load_data(arguments.folder / "CUB_200_2011", concepts=arguments.folder / "concepts.csv")
    encoder = Encoder(choose_view(data, data.split("train"), whole=True).apply(load_backbone()), "auto")
    figures = defaultdict(list)
    for seed in range(max(arguments.draws, 2)):
        for name, value in draw(data, encoder, seed):
            figures[name].append(value)
    for name, values in figures.items():
        print(f"{name}: {statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}")


if __name__ == "__main__":
    main()
