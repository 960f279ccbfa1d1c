"""The decision between normal and abnormal, on generated leaves and plates."""

import copy
import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score, roc_curve
from transformers import Dinov2Config, Dinov2Model

import concept_xai as cx
from concept_xai.auditing.eval_set import make_eval_set
from concept_xai.auditing.predictions import collect_predictions
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.clicking.session import ClickSession
from concept_xai.data.dataset import Concept, Mark
from concept_xai.datasets.leaves_and_cells import leaves_folder
from concept_xai.training.planning import plan_fit
from concept_xai.training.view_choice import ViewChoice


def fit(data, **settings):
    return cx.fit(data, backbone="tiny-birds", **{"epochs": 12, **settings})


def explain(model, data):
    return model.explain([photo.path for photo in data.split("test")])


@pytest.fixture(scope="module")
def unmarked():
    return cx.load_data(leaves_folder() / "images", concepts=leaves_folder() / "concepts.csv")


@pytest.fixture(scope="module")
def unmarked_model(unmarked):
    return fit(unmarked, epochs=30)


def assert_agrees(found, data):
    has_region = torch.tensor([[bool(regions) for regions in row] for row in found.regions])
    assert torch.equal(has_region, found.presence > 0.5)
    is_abnormal = found.predictions != found.normal
    assert torch.equal(has_region.any(dim=1), is_abnormal) and torch.equal(
        found.abnormal > found.threshold, is_abnormal
    )
    assert (has_region * data.class_table[found.predictions]).any(dim=1)[is_abnormal].all()
    assert torch.allclose(found.offset + found.maps.sum(dim=(2, 3)), found.scores, atol=1e-4)


def test_folders_and_a_table_are_enough(unmarked_model, unmarked):
    boxed = cx.load_data(
        leaves_folder() / "images", concepts=leaves_folder() / "concepts.csv", regions=leaves_folder() / "boxes.csv"
    )
    metrics = cx.audit(unmarked_model, boxed, sample=0, training_sample=0).metrics
    assert unmarked_model.provenance.teacher == "" and metrics["accuracy"].value > 85
    assert metrics["findings_shown"].value > 80 > 40 > metrics["findings_shown"].controls["swapped"].value


def test_picture_and_decision_agree_at_any_threshold_and_in_any_shape(unmarked_model, unmarked):
    model = copy.deepcopy(unmarked_model)
    sizes = [(256, 128), (90, 300), (200, 200), (500, 70)] * 2
    photos = [Image.open(s.path).resize(size) for s, size in zip(unmarked.split("test")[::4], sizes, strict=False)]
    abnormal = []
    for threshold in (-30.0, -5.0, -1.0, 2.0, 60.0):
        model.finder.threshold.fill_(threshold)
        assert_agrees(found := model.explain(photos), unmarked)
        abnormal.append(int((found.predictions != found.normal).sum()))
    assert abnormal[0] == 8 and 0 < abnormal[2] < 8 and abnormal[-1] == 0


def test_classes_that_share_a_finding_are_told_apart_by_its_area(unmarked):
    spots = cx.load_data(leaves_folder() / "images", regions=leaves_folder() / "boxes.csv").samples
    grades = {0: "healthy", 2: "mild", 3: "mild", 6: "severe", 7: "severe"}  # by the number of spots
    graded = (s for s in spots if len(s.marks) in grades)
    samples = tuple(
        replace(s, class_name=grades[len(s.marks)], marks=tuple(Mark("lesion", box=m.box) for m in s.marks))
        for s in graded
    )
    concepts = (Concept("spot", "lesion", ("mild", "severe")),)
    data = replace(unmarked, classes=("healthy", "mild", "severe"), samples=samples, concepts=concepts)
    found, truth = explain(fit(data, epochs=20), data), data.class_indices(data.split("test"))
    assert_agrees(found, data)
    assert all((found.predictions == grade)[truth == grade].float().mean() > 0.6 for grade in range(3))


def test_findings_can_stand_beside_a_part(unmarked):
    clicked = cx.load_data(leaves_folder() / "images", clicks=leaves_folder() / "clicks.csv").samples
    stalk = (Mark("stalk", point=(12.0, 64.0)),)
    data = replace(
        unmarked,
        samples=tuple(replace(s, marks=s.marks and s.marks + stalk) for s in clicked),
        concepts=(*unmarked.concepts, Concept("pale stalk", "stalk", unmarked.classes)),
    )
    found = explain(fit(data, epochs=40, options={"validation": 0, "batch_size": 16}), data)
    assert list(found.findings) == [True, True, False] and found.abnormal is None
    assert (found.predictions == data.class_indices(data.split("test"))).float().mean() > 0.8
    assert [[bool(own) for own in row[:2]] for row in found.regions] == (found.presence[:, :2] > 0.5).tolist()


@pytest.fixture(scope="module")
def mislabelled(unmarked):
    """A diseased leaf is filed as healthy, and two healthy ones as diseased."""
    wrong = {"train/rust/004.jpg": "healthy"} | {f"train/healthy/01{n}.jpg": "rust" for n in (1, 2)}
    return replace(
        unmarked, samples=tuple(replace(s, class_name=wrong.get(s.name, s.class_name)) for s in unmarked.samples)
    )


def test_recall_moves_the_threshold_and_not_the_score(mislabelled, tmp_path):
    usual, eager = (fit(mislabelled, recall=recall) for recall in (None, 0.98))
    eager.save(tmp_path / "run")
    before, after = explain(usual, mislabelled), explain(cx.load(tmp_path / "run"), mislabelled)
    assert after.threshold < before.threshold == 0.5 and torch.allclose(before.abnormal, after.abnormal, atol=1e-4)
    assert_agrees(after, mislabelled)
    caught = [(m.held_out.logits.argmax(dim=1) != m.normal)[m.held_out.truth != m.normal] for m in (usual, eager)]
    assert caught[0].float().mean() < 0.98 <= caught[1].float().mean()
    assert "train/" not in (tmp_path / "run/config.json").read_text()


def test_a_low_recall_misses_no_photo_that_could_be_caught_without_an_alarm(unmarked):
    held_out = fit(unmarked, recall=0.3).held_out
    alarms, abnormal = held_out.logits.argmax(dim=1) != held_out.normal, held_out.truth != held_out.normal
    assert alarms[abnormal].float().mean() > 0.6 and not alarms[~abnormal].any()


def test_wrong_labels_are_listed(mislabelled, unmarked, capsys):
    suspects = dict(fit(mislabelled, epochs=30).held_out.suspects())
    wrong = {
        s.name: true.class_name for s, true in zip(mislabelled.samples, unmarked.samples, strict=True) if s != true
    }
    assert len(suspects) >= 2 and suspects.items() <= wrong.items()
    printed = capsys.readouterr().out
    assert all(f"{name} looks like {true}" in printed for name, true in suspects.items())


def test_held_out_scores_know_nothing_of_their_own_group(unmarked):
    """Each leaf is there three times, under a random label. Only a leak could score above chance."""
    leaves = [s for s in unmarked.split("train") if s.class_name == "healthy"]
    labels = np.random.default_rng(0).permutation(["healthy", "rust"] * 15)
    aurocs = []
    for grouped in (True, False):
        samples = tuple(
            replace(
                s, name=f"{n}-{s.name}", class_name=str(label), cluster=("group", s.name if grouped else f"{n}{s.name}")
            )
            for s, label in zip(leaves, labels, strict=True)
            for n in range(3)
        )
        data = replace(unmarked, classes=("healthy", "rust"), samples=samples, concepts=unmarked.concepts[:1])
        held_out = fit(data, epochs=25, image_size=48, options={"weight_decay": 0}).held_out
        aurocs.append(roc_auc_score(held_out.truth, held_out.logits[:, 1] - held_out.logits[:, 0]))
    assert aurocs[0] < 0.7 < 0.8 < aurocs[1]


def test_recall_is_refused_without_a_normal_class(birds, focused, photos):
    with pytest.raises(cx.InputError, match="--recall needs a table of findings"):
        fit(birds, recall=0.9)
    with pytest.raises(cx.InputError, match=r"recall is '95'\. Give a number from 0 to 1"):
        fit(birds, recall=95)
    assert focused.explain(photos[0]).records()[0]["abnormal"] is None


def test_a_fine_tuned_model_takes_its_threshold_from_the_validation_photos(unmarked):
    model = fit(unmarked, finetune=True, epochs=1, image_size=48)
    held_out = {photo.digest for photo in model.held_out.photos}
    assert held_out and held_out.isdisjoint(model.provenance.trained_on)


def test_the_table_is_sorted_and_agrees_with_the_json(unmarked_model, command, tmp_path):
    unmarked_model.save(tmp_path / "run")
    files = ["--csv", tmp_path / "a.csv", "--json", tmp_path / "a.json", "--sort"]
    assert command("explain", tmp_path / "run", leaves_folder() / "images/test", *files)[0] == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines()))
    records = sorted(json.loads((tmp_path / "a.json").read_text()), key=lambda record: -record["abnormal"])
    assert [float(row["abnormal"]) for row in rows] == pytest.approx([r["abnormal"] for r in records], abs=1e-6)
    assert len(rows) == 36 and {row["image"] for row in rows[-12:]} == {r["image"] for r in records[-12:]}
    assert [r["review"] for r in records] == [r["unfamiliar"] or 0.25 < r["abnormal"] < 0.75 for r in records]


class Planted:
    """The model, with other margins between the normal class and the others."""

    def __init__(self, model, change):
        self.model, self.change = model, change

    def explain(self, images):
        found = self.model.explain(images)
        logits = found.logits.clone()
        logits[:, found.normal] += torch.tensor([self.change(name) for name in found.images])
        return replace(found, logits=logits)


@pytest.mark.parametrize(
    ("change", "trust"),
    [
        (lambda name: 50.0 if "healthy" in name else -50.0, "yes"),
        (lambda name: 50.0 if "healthy" in name or "031" in name else -50.0, "partly"),
        (lambda name: 50.0 * (1 - int(name[-5]) % 3), "no"),
        (lambda name: -50.0, "no"),
    ],
)
def test_the_audits_errors_and_curve_are_those_of_scikit_learn(unmarked_model, unmarked, change, trust):
    planted = Planted(unmarked_model, change)
    result, found = cx.audit(planted, unmarked, sample=0, training_sample=0), explain(planted, unmarked)
    truth = np.array([photo.class_name != "healthy" for photo in unmarked.split("test")])
    called = (found.predictions != found.normal).numpy()
    margins = (found.logits[:, [0, 2]].amax(dim=1) - found.logits[:, 1]).numpy()
    wanted = [1 - called[truth].mean(), called[~truth].mean(), roc_auc_score(truth, margins)]
    figures = [result.metrics[name].value / 100 for name in ("miss_rate", "false_alarms", "abnormal_auroc")]
    assert figures == pytest.approx(wanted)
    alarms, caught, _ = roc_curve(truth, margins, drop_intermediate=False)
    for step, metric in result.curves["caught"].items():
        assert metric.value == pytest.approx(100 * caught[alarms <= step / 100 + 1e-9].max())
    assert {item.topic: item.trust for item in result.verdict}["abnormal"] == trust


def test_the_click_tool_offers_close_calls_and_no_normal_photo(unmarked, tmp_path):
    session = ClickSession(unmarked, tmp_path / "clicks.csv", 6, "tiny-birds", "cpu")
    photo, part = session.state.question
    session.reply({"do": "mark", "photo": photo, "part": part, "at": [0.5, 0.5]})
    session.reply({"do": "done", "photo": photo, "part": part})
    reply = session.reply({"do": "guess"})
    offered = [one["name"] for one in reply["doubted"]]
    assert len(offered) == 5 and not [name for name in offered + session.queue.photos if "healthy" in name]
    assert max(one["sure"] for one in reply["doubted"]) < min(one["sure"] for one in reply["typical"])


def test_a_tiny_flaw_on_a_large_photo_is_read_in_tiles_and_found(tmp_path):
    rng, flaws = np.random.default_rng(0), {}
    for split, count in (("train", 8), ("test", 3)):
        for name, number in ((name, number) for name in ("good", "flawed") for number in range(count)):
            plate = Image.fromarray(rng.integers(90, 170, (12, 18), np.uint8)).resize((2400, 1600)).convert("RGB")
            flaws[path := tmp_path / "plates" / split / name / f"{number}.jpg"] = rng.integers(40, 1560, 2).tolist()
            if name == "flawed":
                ImageDraw.Draw(plate).circle(flaws[path], 7, "white")
            path.parent.mkdir(parents=True, exist_ok=True)
            plate.save(path, quality=90)
    (tmp_path / "concepts.csv").write_text("class,concept\nflawed,flaw")
    data = cx.load_data(tmp_path / "plates", concepts=tmp_path / "concepts.csv")
    brightest = torch.nn.MaxPool2d(8)
    model, shrunk = (cx.fit(data, backbone=brightest, epochs=30, image_size=size) for size in (None, 64))
    found, truth = explain(model, data), data.class_indices(data.split("test"))
    assert model.backbone.view.tile and torch.equal(found.predictions, truth)
    for photo, (regions,) in zip(data.split("test"), found.regions, strict=True):
        assert all(np.hypot(*np.subtract(region.peak, flaws[photo.path])) < 80 for region in regions)
    held_out = [(m.held_out.logits.argmax(dim=1) == m.held_out.truth).float().mean() for m in (model, shrunk)]
    assert held_out[0] > held_out[1] + 0.15


@pytest.mark.parametrize(
    ("size", "box", "low", "high"), [(4000, 0, 9e3, 13e3), (4000, 400, 200, 999), (9000, 3, 17e3, 23e3)]
)
def test_the_patches_follow_the_size_of_the_findings_up_to_a_limit(unmarked, size, box, low, high):
    marks = (Mark("lesion", box=(0, 0, box, box)),) if box else ()
    large = tuple(replace(s, size=(size, size * 3 // 4), marks=marks) for s in unmarked.samples)
    backbone = plan_fit(replace(unmarked, samples=large)).view.apply(load_backbone("tiny-birds"))
    assert low < np.prod(backbone.cells) < high and backbone.batch_size(32) * np.prod(backbone.cells) <= 32 * 1024


def test_dinov2_is_read_at_its_middle_blocks_in_each_photos_own_shape(unmarked, tmp_path):
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=12, num_attention_heads=2, image_size=70)
    (network := Dinov2Model(config).eval()).save_pretrained(tmp_path / "dinov2")
    backbone = ViewChoice(aspect=2, depths=plan_fit(unmarked).view.depths).apply(load_backbone(tmp_path / "dinov2"))
    photos = [Image.open(unmarked.samples[0].path).resize(size) for size in ((200, 100), (60, 200))]
    with torch.no_grad():
        (encoded,) = Encoder(backbone).stream(photos)
        for photo, patches in zip(photos, encoded.features.patches, strict=True):
            pixels = backbone.view.normalise(backbone.view.pixels([photo]))
            states = network(pixels, output_hidden_states=True).hidden_states
            wanted = torch.cat([network.layernorm(states[block])[:, 1:] for block in (7, 9)], dim=2)
            assert patches.shape[1:3] == (pixels.shape[2] // 14, pixels.shape[3] // 14)
            torch.testing.assert_close(patches.flatten(1, 2), wanted)
    few = replace(unmarked, samples=tuple(s for s in unmarked.samples if s.path.stem[-1] == "0"))
    settings = {"backbone": tmp_path / "dinov2", "epochs": 1, "image_size": 56}
    model, black_box = (cx.fit(few, name, **settings) for name in ("focused", "black-box"))
    embeddings = [collect_predictions(m, make_eval_set(m, few)).embedding for m in (model, black_box)]
    torch.testing.assert_close(*embeddings)  # the audit's control reads the whole network
    model.save(tmp_path / "run")
    torch.testing.assert_close(cx.load(tmp_path / "run").explain(photos).logits, model.explain(photos).logits)
