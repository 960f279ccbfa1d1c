"""The names teacher: when it is chosen, what it teaches, and how it works beside clicks."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import concept_xai as cx
from concept_xai.backbones.clip import DenseClip
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.dataset import parts_of
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.names import PartFinder, doubted, spread_over_classes
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate, score_peaks
from concept_xai.training.fingerprint import plan_settings
from concept_xai.training.planning import load_networks, plan_fit
from concept_xai.training.view_choice import choose_view
from concept_xai.training.warnings import log_confidence
from concept_xai.utils import messages

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def unclicked():
    return example_birds(clicks=False)


def fit(data, method=None, epochs=3, **options):
    options = {"refit": False, "clip_model": tiny_clip(), "names_model": tiny_clip(), "names_photos": 96, **options}
    return cx.fit(data, method, teacher="names", subject="bird", backbone="tiny-birds", epochs=epochs, options=options)


def plan(data, method=None, teacher=None, **options):
    return plan_fit(data, method, teacher=teacher, options=options, backbone="tiny-birds")


def find(data, dense_clip=DenseClip):
    """The finder for `data`, and its figures on the test birds."""
    backbone, tested = load_backbone("tiny-birds"), data.split("test")
    encoder = Encoder(choose_view(data, data.samples, whole=True).apply(backbone))
    photos = spread_over_classes(data.split("train"), 96)
    finder = PartFinder(data, photos, encoder, dense_clip(str(tiny_clip()), encoder), "bird")
    points = finder.locate(encoder.source(tested)(tested).grid)[0][:, finder.target_of]
    peaks = torch.stack([encoder.view.frame(s.size).to_photo(rows) for s, rows in zip(tested, points, strict=True)])
    return finder, lambda judged=data: score_peaks([s.class_name for s in tested], peaks, tested, judged, encoder.view)


def with_marks_of(data, *parts):
    samples = (replace(s, marks=tuple(mark for mark in s.marks if mark.part in parts)) for s in data.samples)
    return replace(data, samples=tuple(samples))


@pytest.mark.parametrize(
    ("method", "teacher", "options", "chosen"),
    [
        (None, None, {}, ("focused", "names")),
        (None, None, {"weight_decay": 0.1}, ("focused", "names")),
        ("focused", None, {}, ("focused", "names")),
        (None, "clip", {}, ("lcbm", "clip")),
        ("lcbm", None, {}, ("lcbm", "clip")),
        (None, None, {"crop_size": 32}, ("focused", "names")),
        ("focused", None, {"crop_size": 32}, ("focused", "names")),
        ("lcbm", "names", {}, ("lcbm", "names")),
    ],
)
def test_what_is_chosen_without_marks(unclicked, method, teacher, options, chosen):
    bare = replace(unclicked, samples=tuple(replace(s, annotations=()) for s in unclicked.samples))
    made = plan(bare, method, teacher, **options)
    assert (made.method, made.teacher.name) == chosen


@pytest.mark.parametrize("options", [{"alpha": 0.2}, {"preset": "fitzpatrick17k"}, {"lcbm.epochs": 2}])
def test_an_option_of_another_method_does_not_choose_it_but_names_it(unclicked, options):
    with pytest.raises(cx.InputError, match=r"is for lcbm, but the method is focused.*--method"):
        plan(unclicked, **options)


def test_no_option_sets_another_and_one_without_effect_is_named(small, capsys):
    options = {"clip_model": "elsewhere", "crop_size": 32, "validation": 0}
    model = cx.fit(small, backbone="tiny-birds", epochs=1, options=options)
    assert model.provenance.teacher == "clicks" and model.options.names_model == cx.ConceptOptions.names_model
    assert "have no effect here: clip_model, crop_size." in capsys.readouterr().out


def test_the_focused_model_learns_its_parts_and_the_run_keeps_the_confidence(unclicked, photos, tmp_path):
    model = fit(unclicked)
    result = evaluate(model, unclicked)
    assert model.method == "focused" and result.accuracy > 90 and result.pointing > result.swapped + 40
    model.save(tmp_path / "run")
    loaded = cx.load(tmp_path / "run")
    assert loaded.provenance.confidence == model.provenance.confidence
    assert list(loaded.provenance.confidence) == parts_of(unclicked)
    cosines, attention = loaded.prototype_similarity(photos), loaded.explain(photos).attention
    at_peaks = cosines.flatten(2).gather(2, attention.flatten(2).argmax(dim=2, keepdim=True))
    assert cosines.shape == attention.shape and cosines.abs().max() <= 1 and at_peaks.mean() > cosines.mean() + 0.1


def test_lcbm_points_far_better_than_with_alpha_0(unclicked):
    taught, control = (evaluate(fit(unclicked, "lcbm", 6, alpha=alpha), unclicked).pointing for alpha in (0.5, 0))
    assert taught > 2 * control


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("focused", "lcbm")])
def test_it_teaches_every_method_that_takes_a_teacher(bird_folder, method, brief_heads):
    rows = [line.split(",") for line in Path("concepts.csv").read_text().splitlines()]
    Path("bare.csv").write_text("\n".join(dict.fromkeys(",".join(row[1:]) for row in rows)))  # so that it is needed
    data = cx.load_data("images", concepts="concepts.csv" if method == "labo" else "bare.csv")
    if method in ("labo", "sparse-cbm", "black-box"):
        assert plan(data, method, "names").teacher.name == ""
        return
    model = fit(data, method, epochs=1, **({"steps": 20, "least_similarity": 0} if method == "lf-cbm" else {}))
    assert model.provenance.teacher == "names" and model.explain(data.samples[0].path).logits.isfinite().all()


def test_no_part_point_and_no_order_of_the_photos_reaches_the_teacher(unclicked):
    stripped = tuple(replace(s, annotations=()) for s in reversed(unclicked.samples))
    assert find(replace(unclicked, samples=stripped))[0].confidence == find(unclicked)[0].confidence


def test_concepts_without_a_part_are_found_by_their_own_text(unclicked):
    finder, score = find(replace(unclicked, concepts=tuple(replace(c, part=None) for c in unclicked.concepts)))
    result = score(unclicked)
    assert finder.targets == [c.name for c in unclicked.concepts] and result.pointing > result.swapped + 20


def test_a_description_takes_the_place_of_the_name(unclicked):
    class Listening(DenseClip):
        def embed_texts(self, texts):
            asked.extend(texts)
            return super().embed_texts(texts)

    asked = []
    find(replace(unclicked, part_descriptions={"tail": "the long feathers"}), dense_clip=Listening)
    assert {"the long feathers", "a bird's wing"} <= set(asked) and "a bird's tail" not in asked


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        ("a,back,\nb,back, upper  body \nc,eye,", {"back": "upper body"}),
        ("a,back,upper body\nb,Back,Upper body", {"back": "upper body"}),
        ("a,back,upper body\nb,back,rear", "row 2 describes 'back' in other words"),
        ("a,,upper body", "sits on none"),
    ],
)
def test_descriptions_in_the_concept_table(bird_folder, rows, outcome):
    Path("own.csv").write_text(f"concept,part,part_description\n{rows}\n")
    if isinstance(outcome, str):
        with pytest.raises(cx.InputError, match=outcome):
            cx.load_data("images", concepts="own.csv")
    else:
        assert cx.load_data("images", concepts="own.csv").part_descriptions == outcome


def test_clicks_teach_their_parts_and_names_the_rest(birds):
    def places(data, teacher):
        made = plan(data, "focused", teacher, names_model=tiny_clip(), names_photos=96)
        fitted = load_networks(made, CPU).teacher.fit(made.data, made.photos)
        return fitted.name, fitted, fitted.places(made.photos[:20])

    chosen, teacher, mixed = places(with_marks_of(birds, "tail"), None)
    by_clicks, by_names = places(birds, "clicks")[2], places(with_marks_of(birds), "names")[2]
    on_tail = torch.tensor([concept.part == "tail" for concept in birds.concepts])
    assert chosen == "names" and "tail" not in teacher.confidence
    assert torch.allclose(mixed, by_clicks.where(on_tail, by_names), atol=1e-3)
    assert not torch.allclose(mixed, by_names, atol=1e-3)


def test_a_misspelt_part_is_not_left_to_its_name(birds):
    concepts = tuple(replace(c, part="wings") if c.part == "wing" else c for c in birds.concepts)
    with pytest.raises(cx.InputError, match="Did you mean 'wing'"):
        plan(replace(birds, concepts=concepts))


def test_the_doubted_parts_are_named_with_the_flags_that_ask_for_them(unclicked, caplog):
    confidence = {"beak": 0.8, "tail": 0.3, "wing": 0.1}
    with caplog.at_level(logging.INFO, "concept_xai"):
        log_confidence(unclicked, confidence)
    assert doubted(confidence) == ["wing", "tail"]
    assert "doubts that it found 'wing', 'tail'" in caplog.text and "--parts wing,tail" in caplog.text


def test_confidence_falls_where_the_dense_model_sees_noise(unclicked):
    class Noisy(DenseClip):
        def embed_patches(self, samples):
            return torch.randn(super().embed_patches(samples).shape, generator=torch.Generator().manual_seed(0))

    sure, unsure = (find(unclicked, dense_clip=kind)[0].confidence for kind in (DenseClip, Noisy))
    assert set(doubted(unsure)) == set(unsure) and sum(sure.values()) > 2 * sum(unsure.values())


def test_options_of_one_teacher_leave_the_fingerprints_of_others_alone(birds):
    def options(teacher, **given):
        return plan_settings(plan(birds, "focused", teacher, **given))["options"]

    assert options("clip", names_photos=9) == options("clip")
    assert options("clicks", subject="bird", names_photos=9, crop_size=32) == options("clicks")
    assert options("names", subject="bird") != options("names") != options("names", names_photos=9)
    assert options("clip", subject="bird") != options("clip") != options("clip", clip_size=12)


@pytest.mark.parametrize(
    ("seconds", "said"),
    [
        ([2] * 140, []),
        ([60] + [0.1] * 1000, []),  # only the start is slow
        ([2] * 600, ["Reading will take about 20 minutes. Do less."]),
        ([19] * 1500, ["Reading will take about 8 hours. Do less."]),
    ],
)
def test_a_long_step_is_announced_once_at_its_start(monkeypatch, caplog, seconds, said):
    clock = [0.0]
    monkeypatch.setattr(messages.time, "monotonic", lambda: clock[0])
    for done, step in enumerate(messages.progress(seconds, "Reading", quicker="Do less.")):
        clock[0] += step
        assert done < 3 or caplog.messages == said


def test_the_command(bird_folder, command):
    flags = ["--backbone", "tiny-birds", "--epochs", 1, "--set", f"names_model={tiny_clip()}"]
    status, said, _ = command("fit", "images", "--concepts", "concepts.csv", "--subject", "bird", *flags, "--out", "r")
    config = json.loads(Path("r/config.json").read_text())
    assert status == 0 and "confidence in each part" in said
    assert (config["method"]["name"], config["training"]["teacher"]) == ("focused", "names")
    assert config["method"]["options"]["subject"] == "bird"
