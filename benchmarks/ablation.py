"""What each piece of the focused model brings, on the centre squares of CUB or a sample of it.

    python benchmarks/ablation.py FOLDER [--out benchmarks/ablation.json] [--sample 100]

FOLDER holds CUB_200_2011/, concepts.csv, labels.csv and the click files.
nbs/methods/09_focused_ablation.ipynb shows the result.
"""

import argparse
import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import concept_xai as cx
from concept_xai.auditing.edit_checks import check_deletion, check_grafts, check_recolouring
from concept_xai.auditing.editor import ImageEditor
from concept_xai.auditing.eval_set import EvalSet, make_eval_set
from concept_xai.core.model import Model, explain_samples
from concept_xai.core.reasons import present_concepts, top_five
from concept_xai.data.dataset import Dataset
from concept_xai.metrics.bootstrap import Bootstrap, Statistic, confidence_interval, ratio
from concept_xai.metrics.concepts import within_class_pairs
from concept_xai.training.evaluation import score_explanations
from concept_xai.training.fitting import fit_plan
from concept_xai.training.planning import load_networks, plan_fit
from concept_xai.utils.messages import log

TWENTY = ("clicks-20.csv", "clicks-20b.csv", "clicks-20c.csv")
PLAIN: dict[str, object] = {"colour_scale": 0, "absent_slope": 1, "head_l1": 0, "mixup_weight": 0, "label_smoothing": 0}
PLAIN |= {"concept_weight": 5, "sharpness": 2, "part_dropout": 0.3}
ROWS: dict[str, tuple[tuple[str, ...], dict[str, object]]] = {
    "default": (TWENTY, {}),
    "preset local": (TWENTY, {"preset": "local"}),
    "no gates": (TWENTY, {"sight_weight": 0}),
    "no rectifier": (TWENTY, {"absent_slope": 1, "head_l1": 0}),
    "plain reading": (TWENTY, PLAIN),
    "default, 5 clicked": (("clicks-5.csv",), {}),
}


def fitted(data: Dataset, options: dict[str, object]) -> Model[Any]:
    """The model that `cx.fit` returns, without the first fit, which only reports a validation accuracy."""
    plan = plan_fit(data, "focused", options=options, view="centre")
    plan = replace(plan, training=plan.photos, validation=[], refit=False)
    return fit_plan(plan, load_networks(plan, torch.device("cpu")))


def spreads(model: Model[Any], eval_set: EvalSet, labels: Tensor, sample: int) -> dict[str, Tensor]:
    """Each figure and then its bootstrap draws. All models get the same draws, so their differences are paired."""
    photos = eval_set.photos
    everyone = Bootstrap(eval_set.groups)
    explanations = list(explain_samples(model, photos))
    outcomes = score_explanations(explanations, photos, eval_set.data).outcomes
    right, hits, tries = (torch.tensor(outcomes[name]) for name in ("right", "hits", "tries"))
    statistics = {"accuracy": Statistic(ratio, right), "pointing": Statistic(ratio, hits, tries)}
    scores = torch.cat([batch.scores for batch in explanations])
    present = torch.cat([*map(present_concepts, explanations)])
    evidence = torch.cat([batch.contributions() for batch in explanations]).relu()
    top = top_five(evidence)
    statistics["absences"] = Statistic(ratio, (top & ~present).sum(dim=1), top.sum(dim=1))
    statistics["evidence"] = Statistic(
        ratio, (evidence * top).sum(dim=1) / evidence.sum(dim=1).clamp_min(1e-30), top.any(dim=1)
    )
    reasons = top_five(evidence * present) & ~labels.isnan()
    statistics["true reasons"] = Statistic(ratio, (reasons & (labels == 1)).sum(dim=1), reasons.sum(dim=1))
    statistics["within a class"] = Statistic(ratio, *within_class_pairs(scores, labels, eval_set.classes))
    figures = {name: 100 * everyone.resample(statistic) for name, statistic in statistics.items()}

    editor = ImageEditor(
        model, eval_set, torch.cat([batch.presence for batch in explanations]), sample, square=48, seed=0
    )
    measures = {"blacked out": next(check_deletion(editor))}
    more = replace(editor, sample=4 * sample)  # these take fewer passes, and each photo says less
    measures |= {"recoloured": next(check_recolouring(more)), "grafted": next(check_grafts(more, scores))}
    for name, (measure, *_) in measures.items():
        draws = Bootstrap(eval_set.groups, measure.used)
        figures |= {
            name: draws.resample(measure.statistic),
            f"{name}, far": draws.resample(measure.controls["far_part"]),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".json"))
    parser.add_argument("--sample", type=int, default=100, help="test photos whose parts are hidden")
    arguments = parser.parse_args()
    log.setLevel(logging.ERROR)
    folder = arguments.folder
    means, rows = {}, {}
    photos, concepts = folder / "CUB_200_2011", folder / "concepts.csv"
    clicked = {
        file: cx.load_data(photos, concepts=concepts, clicks=folder / file) for file in (*TWENTY, "clicks-5.csv")
    }
    labelled = cx.load_data(photos, concepts=concepts, labels=folder / "labels.csv").without_table()
    labels = labelled.truth(labelled.split("test"))
    for name, (files, options) in ROWS.items():
        fits = []
        for file in files:
            model = fitted(clicked[file], options)
            eval_set = make_eval_set(model, clicked[file])
            fits.append(spreads(model, eval_set, labels, arguments.sample))
            print(name, file, {figure: round(spread[0].item(), 3) for figure, spread in fits[-1].items()}, flush=True)
        means[name] = {figure: torch.stack([fit[figure] for fit in fits]).mean(dim=0) for figure in fits[0]}
        rows[name] = {
            figure: {
                **asdict(confidence_interval(spread)),
                "fits": [fit[figure][0].item() for fit in fits],
                "against_default": asdict(confidence_interval(spread - means["default"][figure])),
            }
            for figure, spread in means[name].items()
        }
    record = {"format": 1, "written_by": cx.__version__, "photos": len(eval_set.photos), "edited": arguments.sample}
    arguments.out.write_text(json.dumps(record | {"rows": rows}, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
