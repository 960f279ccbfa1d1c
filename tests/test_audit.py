"""The audit on faulty models, whose faults are known, and on trained ones."""

import json
import math
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from fixtures.planted_models import FAULTY_READERS, faulty_model, planted_model, tile_dataset
from torch import nn

import concept_xai as cx
from concept_xai.auditing import edit_checks
from concept_xai.auditing.editor import ImageEditor
from concept_xai.auditing.measures import SECTIONS
from concept_xai.backbones.backbone import Backbone
from concept_xai.backbones.encoder import Encoder
from concept_xai.data.dataset import Concept, Mark
from concept_xai.datasets.birds import BIRD_CONCEPTS, Bird
from concept_xai.datasets.synthetic_dataset import make_species
from concept_xai.training.evaluation import evaluate

pytestmark = pytest.mark.usefixtures("brief_audits")
OPTIONAL = ("Normal or abnormal", "Attributes", "Findings", "Model-labelled")
USUAL_METRICS = {name for section in SECTIONS if section.title not in OPTIONAL for name in section.metrics}

QUICK = {"sample": 0, "training_sample": 0}


@cache
def audited(name):
    return cx.audit(faulty_model(name), tile_dataset(), sample=30, training_sample=0)


def figure(result, name):
    metric = result.metrics[name]
    return metric.value, {key: control.value for key, control in metric.controls.items()}


def changed(data, change):
    return replace(data, samples=tuple(replace(sample, **change(sample)) for sample in data.samples))


def altered(model, **changes):
    """A model whose explanations have some fields changed by functions of the explanation."""

    def explain(images):
        found = model.explain(images)
        return replace(found, **{name: change(found) for name, change in changes.items()})

    return SimpleNamespace(explain=explain)


@pytest.mark.parametrize(
    ("name", "faults", "words"),
    [
        ("perfect", set(), "depend on their part"),
        ("points at the centre", {"maps"}, "point at the centre"),
        ("flat maps", {"maps"}, "are flat"),
        ("recites the class", {"concepts", "parts", "graft"}, "reads the concepts off the class"),
        (
            "reads the background",
            {"concepts", "maps", "parts", "graft", "background"},
            "reads the class from the background",
        ),
        ("names the largest class", {"classes", "confidence", "concepts", "parts", "graft"}, "the largest class"),
    ],
)
def test_faulty_models_get_their_verdict(name, faults, words):
    verdict = audited(name).verdict
    unknown = {"decision", "background"} if name == "names the largest class" else ()  # it has no accuracy to lose
    expected = dict.fromkeys(faults, "no") | dict.fromkeys(unknown, "unknown")
    assert {finding.topic: finding.trust for finding in verdict if finding.trust != "yes"} == expected
    assert any(words in finding.text for finding in verdict if finding.trust == "no" or not faults)


@pytest.mark.parametrize("name", FAULTY_READERS)
def test_every_figure_is_a_number_inside_its_interval_or_is_listed(name):
    record = json.loads(json.dumps(audited(name).record(), allow_nan=False))
    assert {*record["metrics"], *record["skipped"]} - {"black_box"} == USUAL_METRICS
    assert not set(record["metrics"]) & set(record["skipped"])
    assert all(need.startswith("needs ") for need in record["skipped"].values())
    for metric in record["metrics"].values():
        assert metric["low"] <= metric["value"] <= metric["high"] and metric["n"] > 0
        assert all(low <= metric["controls"][key] <= high for key, (low, high) in metric["control_intervals"].items())


def test_the_perfect_model_has_perfect_figures():
    result = audited("perfect")
    whole = (
        "accuracy precision recall_by_score concept_auroc exceptions pointing inclusion cpgp_accuracy peaks_on_object"
    )
    assert {result.metrics[name].value for name in whole.split()} == {100}
    iou, rep, area = (result.metrics[name].value for name in ("miou", "rep", "mask_area"))
    assert iou > 70 and iou == pytest.approx(rep) == pytest.approx(area * 64**2 / 12**2, rel=0.05)  # inside the tile
    assert result.metrics["cpgp_auc"].value > 99
    assert figure(result, "precision")[1]["random"] == pytest.approx(25)
    assert figure(result, "deletion_ratio") == (pytest.approx(0, abs=1), {"far_part": pytest.approx(100)})
    assert figure(result, "recolouring") == (pytest.approx(1, abs=0.01), {"far_part": 0})
    assert result.metrics["deletion_difference"].n == 30 and result.metrics["pointing"].n == 80


def test_flat_maps_hit_nothing():
    names = "pointing inclusion miou rep mask_area cpgp_accuracy"
    assert {audited("flat maps").metrics[name].value for name in names.split()} == {0}
    assert audited("flat maps").metrics["cpgp_auc"].value == 50


def test_a_model_that_is_a_control_scores_as_that_control():
    for name in ("inclusion", "miou", "rep", "mask_area", "cpgp_accuracy", "cpgp_auc"):
        value, controls = figure(audited("points at the centre"), name)
        assert value == pytest.approx(controls["centre"]) == pytest.approx(controls["swapped"])
    for name in ("precision", "recall", "concept_auroc", "concept_balanced_accuracy", "exceptions"):
        value, controls = figure(audited("recites the class"), name)
        assert value == pytest.approx(controls["from_class"])
    assert figure(audited("names the largest class"), "accuracy") == (40, {"majority": 40})
    assert audited("names the largest class").metrics["balanced_accuracy"].value == 25


def test_the_table_is_said_to_flatter_and_deletion_still_finds_the_model_that_copies_it():
    result = cx.audit(
        faulty_model("recites the class"), tile_dataset(("concepts", "regions")), sample=30, training_sample=0
    )
    assert result.metrics["precision"].value == 100 and "flatters" in result.metrics["precision"].note
    trust = {finding.topic: finding.trust for finding in result.verdict}
    assert (trust["concepts"], trust["parts"]) == ("partly", "no")


def test_without_annotations_the_centre_and_flat_maps_are_still_caught():
    for name in ("points at the centre", "flat maps"):
        result = cx.audit(faulty_model(name), tile_dataset(()), training_sample=0)
        assert {"accuracy", "ece", "c_deletion"} <= set(result.metrics) and "--clicks" in result.skipped["pointing"]
        assert [finding.topic for finding in result.verdict if finding.trust == "no"] == ["maps"]


def test_correcting_every_concept_fixes_a_noisy_model():
    def noisy(pixels):
        scores = FAULTY_READERS["perfect"](pixels)[0]
        return scores + 12 * torch.randn(scores.shape, generator=rng)

    rng = torch.Generator().manual_seed(0)
    result = cx.audit(planted_model(noisy), tile_dataset(), sample=0)
    value, controls = figure(result, "corrected_accuracy")
    assert value > 95 and controls["uncorrected"] == result.metrics["accuracy"].value < 80
    assert figure(result, "accuracy")[1]["black_box"] > 90 and result.metrics["concepts_per_class"].value == 3
    assert "random_concepts" in result.metrics["accuracy_at_5"].controls
    assert result.skipped["pointing"] == "needs a model with maps"


def test_prototypes_are_scored_through_their_hook():
    def with_prototypes(name):
        model = faulty_model(name)
        hooked = SimpleNamespace(explain=model.explain, prototype_similarity=lambda x: model.explain(x).attention)
        return cx.audit(hooked, tile_dataset(), **QUICK)

    perfect, flat = with_prototypes("perfect"), with_prototypes("flat maps")
    assert perfect.metrics["match_rank"].value == perfect.metrics["patch_alignment"].value == 100
    assert perfect.metrics["match_rank"].beats("swapped") and flat.metrics["match_rank"].value == 0


def test_a_point_gives_no_box_unless_a_square_is_asked_for():
    def centres(sample):
        return {"marks": tuple(Mark(m.part, point=(m.box[0] + 6, m.box[1] + 6)) for m in sample.marks)}

    data, model = changed(tile_dataset(), centres), faulty_model("perfect")
    assert "needs a box" in cx.audit(model, data, **QUICK).skipped["miou"]
    squared = cx.audit(model, data, square=42, **QUICK).metrics["miou"]  # 12 of 64 pixels
    assert squared.value == pytest.approx(audited("perfect").metrics["miou"].value) and "42 px" in squared.note


def test_where_all_concepts_share_a_part_the_photos_swap():
    def only_top(sample):
        return {"marks": sample.marks[:1]}

    data = changed(tile_dataset(), only_top)
    data = replace(data, concepts=tuple(c if c.part == "top" else replace(c, part=None) for c in data.concepts))
    result = cx.audit(faulty_model("recites the class"), data, sample=12, training_sample=0)
    for name in ("pointing", "inclusion", "cpgp_accuracy"):
        assert result.metrics[name].value == 100 and result.metrics[name].controls["swapped"].value < 60
    assert "far_part" in result.metrics["deletion_difference"].controls


def test_the_worst_concept_and_the_worse_site_come_to_light():
    def spoil(found):
        attention = found.attention.clone()
        attention[:, 5] = attention[:, 5].roll(8, dims=-1)
        attention[[int(name[-7:-4]) % 2 == 1 for name in found.images]] = 0  # the site in the south
        return attention

    result = cx.audit(altered(faulty_model("perfect"), attention=spoil), tile_dataset(), by="Site", **QUICK)
    pointing = [row["pointing"].value for row in result.concepts.values()]
    assert next(iter(result.concepts)) == "green middle" and pointing == sorted(pointing)
    north, south = (result.by["Site"][site] for site in ("north", "south"))
    assert north["pointing"].value > 75 and south["pointing"].value == 0 and south["accuracy"].n == 40
    assert result.verdict[-1].trust == "partly" and "0% for 'south'" in result.verdict[-1].text


def test_intervals_are_over_groups():
    model = faulty_model("names the largest class")
    grouped = cx.audit(model, changed(tile_dataset(), lambda s: {"group": s.split + s.class_name}), by="class", **QUICK)
    wide, narrow = grouped.metrics["accuracy"], audited("names the largest class").metrics["accuracy"]
    assert wide.high - wide.low > 2 * (narrow.high - narrow.low) and "only 4 groups" in grouped.verdict[-1].text
    assert grouped.record()["by"]["class"]["a"]["accuracy"]["low"] is None
    assert "nan" not in f"{grouped!r} {grouped.markdown()}" and "nan%" not in grouped.html()


def test_a_class_with_one_photo_has_no_interval():
    data = replace(data := tile_dataset(), samples=data.samples[:75])
    classes = cx.audit(faulty_model("perfect"), data, **QUICK).record()["classes"]
    assert [(classes[name]["recall"]["n"], classes[name]["recall"]["low"]) for name in "ab"] == [(2, 100), (1, None)]


def test_a_few_marked_photos_give_a_figure_but_no_verdict():
    data = changed(tile_dataset(), lambda s: {"marks": s.marks if s.name < "images/073" else ()})
    result = cx.audit(faulty_model("perfect"), data, **QUICK)
    assert (result.metrics["pointing"].value, result.metrics["pointing"].n) == (100, 3)
    assert next(finding.trust for finding in result.verdict if finding.topic == "maps") == "unknown"


def test_names_match_whatever_their_order_and_case():
    def shout(sample):
        labels = {name.upper(): answer for name, answer in sample.labels.items()}
        marks = tuple(replace(mark, part=mark.part.upper()) for mark in sample.marks)
        return {"class_name": sample.class_name.upper(), "labels": labels, "marks": marks}

    data = tile_dataset()
    concepts = tuple(Concept(c.name.upper(), c.part, tuple(map(str.upper, c.classes))) for c in data.concepts[::-1])
    data = replace(changed(data, shout), classes=("D", "C", "B", "A"), concepts=concepts)
    assert cx.audit(faulty_model("perfect"), data, sample=30, training_sample=0).record() == audited("perfect").record()


def test_superclass_and_fine_accuracy():
    data = changed(tile_dataset(), lambda s: {"columns": {"superclass": "Early" if s.class_name in "ab" else "late"}})
    assert cx.audit(faulty_model("names the largest class"), data, **QUICK).metrics["superclass_accuracy"].value == 60
    top = cx.wrap(
        lambda x: FAULTY_READERS["perfect"](x)[0][:, :4],
        nn.Linear(4, 4),
        classes="abcd",
        concepts=data.concepts[:4],
        size=64,
    )
    assert cx.audit(top, data, **QUICK).metrics["fine_accuracy"].value == 100


def test_the_counterfactual_test_tells_looking_from_reciting(birds, monkeypatch):
    drawn, draw, species = {}, Bird.draw, make_species()

    def remembered(bird, size=(64, 64)):
        drawing = draw(bird, size)
        drawn[drawing.image.tobytes()] = bird
        return drawing

    def oracle(choose):
        def read(pixels):
            found = (drawn.get((255 * view).round().byte().permute(1, 2, 0).numpy().tobytes()) for view in pixels)
            present = [choose(bird).concepts if bird else () for bird in found]
            return torch.tensor([[(name in some) - 0.5 for name in BIRD_CONCEPTS] for some in present])

        model = cx.wrap(read, nn.Linear(27, 12), classes=birds.classes, concepts=list(BIRD_CONCEPTS), size=64)
        few = replace(birds, samples=tuple(replace(s, annotations=()) for s in birds.split("test")[::15]))
        result = cx.audit(model, few, sample=24)
        return figure(result, "counterfactual_flip"), result.metrics["counterfactual_hold"].value

    monkeypatch.setattr(Bird, "draw", remembered)
    assert oracle(lambda bird: bird) == ((100, {"other_part": 0}), 100)
    assert (
        oracle(lambda bird: max(species.values(), key=lambda typical: len(typical.concepts & bird.concepts)))[0][0] < 10
    )


def test_every_method_is_audited_as_it_is_evaluated(model, birds):
    few = replace(birds, samples=(*birds.split("train"), *birds.split("test")[::5]))
    result, plain = cx.audit(model, few, sample=2, training_sample=0, square=48), evaluate(model, few)
    assert result.metrics["accuracy"].value == pytest.approx(plain.accuracy)
    assert {*result.metrics, *result.skipped} >= USUAL_METRICS
    assert ("c_deletion" in result.metrics) == bool(model.concepts)
    assert ("match_rank" in result.metrics) == (model.method in ("lcbm", "focused"))
    if math.isnan(plain.pointing):
        assert "pointing" in result.skipped
    else:
        controls = {"swapped": plain.swapped, "centre": plain.centre}
        assert figure(result, "pointing") == (pytest.approx(plain.pointing, abs=0.6), pytest.approx(controls, abs=0.6))
    if model.concepts:
        ends = result.curves["c_deletion"][0], result.curves["c_insertion"][100]
        assert [end.value for end in ends] == pytest.approx([plain.accuracy] * 2)
    json.dumps(result.record(), allow_nan=False)


def test_on_cached_features_only_the_sample_is_read_again(focused, birds, monkeypatch):
    few, seen, read = replace(birds, samples=birds.samples[::7]), [], Backbone.read
    first = cx.audit(focused, few, sample=0)
    monkeypatch.setattr(Backbone, "read", lambda self, pixels: seen.append(len(pixels)) or read(self, pixels))
    state = torch.get_rng_state()
    assert cx.audit(focused, few, sample=0).record() == first.record() and sum(seen) == 1
    assert torch.equal(torch.get_rng_state(), state)


def test_an_untouched_view_is_not_explained_again_and_the_figures_stay(focused, birds, monkeypatch):
    def audit(model):
        edits.clear()
        metrics = cx.audit(model, few, sample=3, training_sample=0).metrics
        return [metrics[name].value for name in ("deletion_difference", "recolouring")], sum(edits)

    def counted(editor, views):
        edits.append(len(views))
        return explain(editor, views)

    few, edits, explain = replace(birds, samples=birds.samples[::14]), [], ImageEditor.explain
    monkeypatch.setattr(ImageEditor, "explain", counted)
    (ours, passes), (theirs, more) = audit(focused), audit(SimpleNamespace(explain=focused.explain))
    assert ours == pytest.approx(theirs, abs=2e-3) and ours[0] > 0.02 and 3 <= more - passes < 9


EDITED = ("deletion_difference", "recolouring", "graft", "background_accuracy")


@pytest.mark.parametrize("name", ["perfect", "reads the background"])
def test_the_budget_gives_the_verdict_of_a_fixed_sample_and_each_figure_is_that_of_its_photos(name):
    result = cx.audit(faulty_model(name), tile_dataset(), training_sample=0)
    assert [item[:2] for item in result.verdict] == [item[:2] for item in audited(name).verdict]
    fall = result.metrics["deletion_difference"]
    fixed = cx.audit(faulty_model(name), tile_dataset(), sample=fall.n, training_sample=0)
    assert fall == fixed.metrics["deletion_difference"] and "sample" not in result.settings
    assert (fall.n == 20) == (name == "perfect")  # a margin of zero lies too near the line at 0.05 to stop


def test_without_a_budget_left_each_check_keeps_its_first_round_and_a_named_sample_is_whole(monkeypatch):
    monkeypatch.setattr(edit_checks, "EDIT_BUDGET", 0)
    model = faulty_model("recites the class")
    for sample, photos in ((None, 20), (30, 30)):
        metrics = cx.audit(model, tile_dataset(), sample=sample, training_sample=0).metrics
        assert {metrics[name].n for name in EDITED if name in metrics} == {photos}


def test_edited_photos_pass_the_backbone_once_for_all_models_and_the_figures_stay(small, monkeypatch):
    def audit(model):
        passes.clear()
        metrics = cx.audit(model, data, sample=4, training_sample=0).metrics
        return [metrics[name].value for name in EDITED], sum(passes) - 13  # one example, and 12 redrawn birds

    def counted(encoder, pixels):
        passes.append(len(pixels))
        return encode(encoder, pixels)

    data = cx.load_data("images", concepts="concepts.csv", regions="truth/boxes.csv")
    passes, encode = [], Encoder.encode
    options = {"validation": 0, "backbone_precision": "bf16"}  # with which even this small backbone is cached
    first, second = (cx.fit(small, backbone="tiny-birds", epochs=3, seed=seed, options=options) for seed in (0, 1))
    monkeypatch.setattr(Encoder, "encode", counted)
    audit(first)
    figures, count = audit(second)
    monkeypatch.setenv("CONCEPT_XAI_CACHE_LIMIT", "0")
    uncached, more = audit(second)
    assert count == 0 and more > 30 and figures == pytest.approx(uncached, abs=1e-3)


def test_photos_that_taught_are_never_scored(focused, birds):
    moved = changed(birds, lambda s: {"split": "test"} if s.name.endswith(("000.jpg", "001.jpg")) else {})
    result = cx.audit(focused, moved, **QUICK)
    assert (result.photos, result.left_out) == (180, 24) and "model: 24." in " ".join(repr(result).split())
    with pytest.raises(cx.InputError, match="All of these photos taught the model"):
        cx.audit(focused, changed(birds, lambda s: {"group": "one site"}))


@pytest.mark.parametrize("convert", [lambda x: x.clone().requires_grad_(), torch.Tensor.half, torch.Tensor.double])
def test_an_explanations_type_and_gradients_do_not_matter(convert):
    names = ("logits", "scores", "presence", "weights", "attention")
    changes = {name: lambda found, name=name: convert(getattr(found, name)) for name in names}
    result = cx.audit(altered(faulty_model("perfect"), **changes), tile_dataset(), sample=10, training_sample=8)
    assert {finding.trust for finding in result.verdict} == {"yes"}


def test_concepts_of_which_nothing_is_said_are_scored_where_the_model_sees_them():
    data = tile_dataset(("concepts", "regions"))
    data = replace(data, concepts=tuple(replace(concept, classes=None) for concept in data.concepts))
    result = cx.audit(faulty_model("perfect"), data, sample=10, training_sample=0)
    assert result.metrics["pointing"].value == 100 and result.metrics["deletion_difference"].value > 0.99


def test_one_class_alone_gets_no_verdict_on_accuracy():
    data = replace(data := tile_dataset(), samples=tuple(sample for sample in data.samples if sample.class_name == "b"))
    assert cx.audit(faulty_model("perfect"), data, **QUICK).verdict[0].trust == "unknown"


def test_contributions_that_do_not_add_up_are_a_finding():
    result = cx.audit(altered(faulty_model("perfect"), logits=lambda found: 2 * found.logits), tile_dataset(), **QUICK)
    assert "add up" in result.skipped["c_deletion"]
    assert [finding.topic for finding in result.verdict if finding.trust == "no"] == ["decision"]


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (lambda: nn.Linear(2, 2), {}, "has no explain method.*cx.wrap"),
        (
            lambda: altered(faulty_model("perfect"), classes=lambda _: list("abcx")),
            {},
            "no class 'd', which images/003.png",
        ),
        (
            lambda: altered(faulty_model("perfect"), logits=lambda found: found.logits / 0),
            {},
            "070.png are not all numbers",
        ),
        (lambda: cx.wrap(len, nn.Linear(3, 4), classes="abcd", concepts="xy"), {}, "from 2 concepts to 4 classes"),
        (
            lambda: cx.wrap(lambda x: x[:, :, 0, 0], nn.Linear(2, 4), classes="abcd", concepts="xy"),
            {},
            r"must be \(1, 2\)",
        ),
        (lambda: faulty_model("perfect"), {"by": "sites"}, "Did you mean 'site'"),
        (lambda: faulty_model("perfect"), {"sample": -1}, "sample is -1"),
        (lambda: faulty_model("perfect"), {"pairs": "top"}, "Choose from: all, contribution, score"),
    ],
)
def test_mistakes_are_named(model, settings, words):
    with pytest.raises(cx.InputError, match=words):
        cx.audit(model(), tile_dataset(), **settings)


def test_working_in_small_chunks_changes_no_figure(monkeypatch):
    whole = audited("perfect").record()
    monkeypatch.setattr("concept_xai.auditing.results._CONCEPTS_AT_ONCE", 5)
    monkeypatch.setattr("concept_xai.auditing.map_checks._MAPS_AT_ONCE", 1)
    monkeypatch.setattr("concept_xai.auditing.eval_set.EvalSet.batch_size", 3)
    assert audited.__wrapped__("perfect").record() == whole


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's data in this way")
def test_an_audit_that_cannot_fit_is_refused_before_its_photos_are_read():
    import resource

    seen, data, names = [], tile_dataset(tables=()), [f"concept {k}" for k in range(20_000)]
    photos = tuple(replace(data.samples[-1], name=str(n), digest=str(n)) for n in range(20_000))
    model = cx.wrap(
        lambda x: seen.append(len(x)) or torch.zeros(len(x), 20_000),
        nn.Linear(20_000, 4),
        classes="abcd",
        concepts=names,
    )
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (min(32 << 30, before[0] % 2**64), before[1]))
    try:
        with pytest.raises(cx.InputError, match=r"20,000 concepts on 20,000 photos needs about 80.\d+ GB"):
            cx.audit(model, replace(data, samples=photos))
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    assert seen == [1]


def test_two_audits_are_compared_only_on_the_same_photos():
    differences = audited("perfect").versus(audited("names the largest class"))
    assert differences["accuracy"].value == pytest.approx(60) and differences["accuracy"].p < 0.001
    with pytest.raises(cx.InputError, match="different photos"):
        audited("perfect").versus(
            cx.audit(faulty_model("perfect"), replace(data := tile_dataset(), samples=data.samples[:-1]), **QUICK)
        )


def test_names_stay_text():
    name = '<script>alert("x")</script> | $x$ 鳥'
    data = changed(tile_dataset(), lambda s: {"columns": {name.casefold(): name}})
    result = cx.audit(faulty_model("perfect"), data, by=name, **QUICK)
    assert "<script" not in result.html() and "&lt;script&gt;" in result.html() and "鳥" in result.html()
    assert r"\<script\>" in result.markdown() and " | $x$" not in result.markdown()


@pytest.mark.parametrize("pairs", ["contribution", "score"])
def test_maps_can_be_scored_on_the_top_concepts_alone(focused, birds, pairs):
    """Against a count by hand, of each photo's first concept."""
    data = replace(birds, samples=tuple(birds.split("test")[:36]))
    found, hits = focused.explain([sample.path for sample in data.samples]), []
    ranking = (found.scores if pairs == "score" else found.contributions()).where(found.scores > 0, 0)
    for row, (sample, k) in enumerate(zip(data.samples, ranking.argmax(dim=1).tolist(), strict=True)):
        if data.truth([sample])[0, k] == 1:
            (point,) = (mark.point for mark in sample.annotations if mark.part == found.parts[k])
            hits.append(math.dist(point, found.peak[row, k].tolist()) <= min(sample.size) / 14)
    result = cx.audit(focused, data, top=1, pairs=pairs, sample=2, training_sample=0)
    pointing = result.metrics["pointing"]
    assert (pointing.n, pointing.value) == (len(hits), pytest.approx(100 * sum(hits) / len(hits)))
    assert pointing.note == f"top 1 by {pairs}" and result.metrics["deletion_ratio"].note.startswith(pointing.note)
    assert result.record()["settings"]["pairs"] == pairs and not result.metrics["cpgp_accuracy"].note
