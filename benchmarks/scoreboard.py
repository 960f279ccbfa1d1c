"""Accuracy and pointing on CUB or a sample of it, measured through the commands that users type.

    python benchmarks/scoreboard.py FOLDER [ROW ...]

FOLDER holds CUB_200_2011/, concepts.csv and the click files that the rows name. Without ROW, all rows are run.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from concept_xai import load_data
from concept_xai.data.dataset import Dataset
from concept_xai.data.geometry import View
from concept_xai.training.evaluation import Evaluation, score_peaks

LCBM = "--method lcbm --teacher annotations"
ROWS = {
    "focused": "--clicks clicks-20.csv",
    "lcbm": LCBM,
    "lcbm-alpha-0": f"{LCBM} --set alpha=0",
    "lcbm-reverse": f"{LCBM} --set direction=reverse",
    "lcbm-as-printed": f"{LCBM} --set temperature=256",
    "lcbm-k1-3": f"{LCBM} --set k1=3",
    "lcbm-clicks": "--method lcbm --clicks clicks-20.csv",
}


def score(records_path: Path, data: Dataset) -> Evaluation:
    """Score what `explain --json` wrote about the test photos."""
    records, peaks = json.loads(records_path.read_text(encoding="utf-8")), []
    for record in records:
        by_name = {concept["name"]: concept["peak"] or [math.nan] * 2 for concept in record["concepts"]}
        peaks.append([by_name[concept.name] for concept in data.concepts])
    predictions = [record["prediction"] for record in records]
    return score_peaks(predictions, torch.tensor(peaks), data.split("test"), data, View(whole=True))


def measure(folder: Path, arguments: str, data: Dataset) -> Evaluation:
    """Fit with `arguments`, explain the test photos, and score the result."""
    with tempfile.TemporaryDirectory() as scratch:
        run, records = Path(scratch, "run"), Path(scratch, "out.json")
        commands: list[list[str | Path]] = [
            ["fit", "CUB_200_2011", "--concepts", "concepts.csv", *arguments.split(), "--out", run],
            ["explain", run, *(sample.path for sample in data.split("test")), "--json", records],
        ]
        for command in commands:
            script = Path(sys.executable).with_name("concept-xai")
            subprocess.run([script, *command], cwd=folder, check=True, stdout=sys.stderr)
        return score(records, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    arguments = parser.parse_args()
    data = load_data(arguments.folder / "CUB_200_2011", concepts=arguments.folder / "concepts.csv")
    for name, row in [(name, ROWS[name]) for name in arguments.rows or ROWS]:
        print(f"{name}: {measure(arguments.folder, row, data)}", flush=True)


if __name__ == "__main__":
    main()
