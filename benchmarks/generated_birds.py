"""Accuracy and pointing of each method with each teacher, on the demo's generated birds. It downloads nothing.

python benchmarks/generated_birds.py
"""

import logging

import concept_xai as cx
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.planning import TEACHERS


def report(name: str, method: str, teacher: str, **options: object) -> None:
    """Fit one model and print its figures on the test birds."""
    data = example_birds(clicks=teacher == "clicks")
    options |= {"clip_model": tiny_clip(), "names_model": tiny_clip()}
    model = cx.fit(data, method, teacher=teacher, backbone="tiny-birds", options=options)
    print(f"{name}: {evaluate(model, data)}", flush=True)


def main() -> None:
    logging.getLogger("concept_xai").setLevel("WARNING")
    for teacher in TEACHERS:
        for method in ("focused", "lcbm"):
            report(f"{method}, {teacher}", method, teacher)
        report(f"lcbm with alpha 0, {teacher}", "lcbm", teacher, alpha=0)


if __name__ == "__main__":
    main()
