"""What is particular to each baseline."""

import json
import re
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cosine
from sklearn.metrics import roc_auc_score
from torchvision.datasets import ImageFolder
from transformers import BertConfig, BertModel, BertTokenizer

import concept_xai as cx
from concept_xai.backbones.backbone import weights_digest
from concept_xai.backbones.clip import Clip
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.dataset import Concept, Dataset, Sample
from concept_xai.data.geometry import View
from concept_xai.data.images import open_photo
from concept_xai.data.tables import read_table
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.methods.lf_cbm import cos_cubed
from concept_xai.methods.vlg_cbm import crop_labels
from concept_xai.teachers.detections import Detection, read_detections
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate

LEARNERS = ["cbm", "lf-cbm", "vlg-cbm", "pcbm", "pcbm-h"]


def quick(data, method, teacher=None, finetune=False, view="auto", **options):
    options = {"epochs": 2, "refit": False, "clip_model": tiny_clip(), **options}
    return cx.fit(data, method, teacher=teacher, backbone="tiny-birds", finetune=finetune, view=view, options=options)


def names_only(data):
    return replace(data, concepts=tuple(replace(concept, classes=None) for concept in data.concepts))


@pytest.mark.parametrize("method", ["cbm", "lf-cbm", "vlg-cbm", "pcbm"])
def test_clip_can_teach_from_the_names_alone(method, birds):
    extra = {"pcbm": {"source": "examples"}, "lf-cbm": {"cutoff": 0, "least_similarity": 0}}.get(method, {})
    # In a photo's centre square, the tiny CLIP can tell the colours of the two largest parts.
    names = ["red breast", "yellow breast", "white breast", "blue wing", "green wing", "black wing"]
    birds = replace(birds, concepts=tuple(concept for concept in birds.concepts if concept.name in names))
    unlabelled = names_only(replace(example_birds(clicks=False), concepts=birds.concepts))
    model = quick(unlabelled, method, "clip", view="centre", epochs=5, **extra)
    test = birds.split("test")
    scores, truth = model.explain([sample.path for sample in test]).scores, birds.truth(test)
    control = roc_auc_score(truth, scores.roll(3, dims=1))  # each concept with a score of the other part
    assert model.provenance.teacher == "clip" and roc_auc_score(truth, scores) > max(control, 0.5) + 0.15


@pytest.mark.parametrize("method", LEARNERS)
def test_with_marks_no_clip_is_needed_and_there_are_maps(method, small):
    model = quick(small, method, clip_model="nowhere")
    assert model.explain(small.samples[0].path).has_map.all()


@pytest.mark.parametrize("method", ["focused", "cbm", "lf-cbm", "labo", "vlg-cbm", "pcbm", "sparse-cbm"])
def test_any_linear_head_can_have_a_given_number_of_concepts_per_class(method, birds):
    model = quick(birds, method, concepts_per_class=3)
    assert model.head.weight.count_nonzero() == 3 * 12 and evaluate(model, birds).accuracy > 25


@pytest.mark.parametrize("mode", ["independent", "joint"])
def test_the_other_modes_of_the_cbm_keep_the_contract(mode):
    assert cx.check_method("cbm", options={"mode": mode, "epochs": 10}).accuracy > 80


def test_only_the_joint_cbm_lets_the_class_reach_its_concepts(small):
    layers = {
        mode: quick(small, "cbm", mode=mode).concept_layer.weight for mode in ("independent", "sequential", "joint")
    }
    assert torch.equal(layers["independent"], layers["sequential"])
    assert not torch.allclose(layers["joint"], layers["sequential"], atol=1e-3)


@pytest.mark.parametrize("method", ["black-box", "cbm", "vlg-cbm", "concept-transformer"])
def test_fine_tuning_changes_the_backbone(method, small):
    assert weights_digest(quick(small, method, finetune=True).backbone) != weights_digest(load_backbone("tiny-birds"))


@pytest.mark.parametrize("method", ["lf-cbm", "labo", "pcbm", "sparse-cbm"])
def test_a_method_that_is_defined_frozen_refuses_to_fine_tune(method, small):
    with pytest.raises(cx.InputError, match="--finetune"):
        quick(small, method, finetune=True)


def test_only_its_option_or_fine_tuning_changes_the_black_boxs_solver(small, caplog):
    def fit(**settings):
        caplog.clear()
        return cx.fit(small, "black-box", backbone="tiny-birds", **settings)

    plain = fit()
    assert plain.options.solver == "logistic" and "ignores" not in caplog.text
    assert fit(options={"solver": "logistic"}).options == plain.options and "ignores" not in caplog.text
    assert torch.equal(fit(epochs=5, options={"patience": 2}).head.weight, plain.head.weight)
    assert "ignores epochs, patience" in caplog.text
    assert len(fit(epochs=2, options={"solver": "loop"}).provenance.history) == 2 and "ignores" not in caplog.text
    with pytest.raises(cx.InputError, match="cannot train the backbone"):
        fit(finetune=True, options={"solver": "logistic"})


@given(st.integers(0, 999))
def test_cos_cubed_against_scipy(seed):
    first, second = np.random.default_rng(seed).normal(3, 0.01, (2, 30, 4))
    expected = [1 - cosine((a - a.mean()) ** 3, (b - b.mean()) ** 3) for a, b in zip(first.T, second.T, strict=True)]
    np.testing.assert_allclose(cos_cubed(torch.tensor(first), torch.tensor(second)), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["lf-cbm", "vlg-cbm", "pcbm", "labo"])
def test_a_concept_that_no_photo_has_is_dropped_by_name(method, small, capsys, tmp_path):
    data = replace(small, concepts=(replace(small.concepts[0], classes=()), *small.concepts[1:]))
    model = quick(data, method)
    model.save(tmp_path / "run")
    explanation = model.explain([sample.path for sample in data.samples[:3]])
    assert not explanation.weights[:, 0].any() and explanation.scores.isfinite().all()
    named = {name for line in re.findall("Dropped .*: (.*)\\.", capsys.readouterr().out) for name in line.split(", ")}
    stored = {concept.name for concept in cx.load(tmp_path / "run").vocabulary if concept.switched_off}
    assert named == stored == set(compress(model.concepts, ~model.kept)) and data.concepts[0].name in named


def test_label_free_weeds_by_a_sentence_model(small):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *{word for c in small.concepts for word in c.name.split()}]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained("sentences")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained("sentences")
    data = replace(small, concepts=(*small.concepts, replace(small.concepts[0], name=small.concepts[0].name.upper())))
    plain, weeded = (quick(data, "lf-cbm", least_similarity=-1, sentence_model=name).kept for name in ("", "sentences"))
    assert plain[0] and plain[-1] and not (weeded[0] and weeded[-1])


def test_methods_that_score_with_clip_give_its_own_numbers(small):
    clip, path = Clip(str(tiny_clip()), torch.device("cpu"), like=View(whole=True)), small.samples[0].path
    image = clip.model.encode_image(clip.encoder.view.normalise(clip.encoder.view.pixels([open_photo(path)])))
    texts = clip.model.encode_text(clip.tokenizer([concept.name for concept in small.concepts]))
    labo, post_hoc = (quick(small, "labo").explain(path), quick(small, "pcbm", source="text").explain(path))
    torch.testing.assert_close(labo.scores, image @ texts.T)
    torch.testing.assert_close(post_hoc.scores, image @ (texts / texts.norm(dim=1, keepdim=True)).T)
    assert not labo.has_map.any() and not post_hoc.has_map.any()


def test_clip_may_be_named_as_the_backbone(bird_folder):
    data = names_only(cx.load_data("images", concepts="concepts.csv"))
    model = cx.fit(data, "pcbm", backbone=tiny_clip(), options={"clip_model": "nowhere"})
    assert model.backbone.cells == 1
    with pytest.raises(cx.InputError, match="class column"):
        quick(data, "labo")


def test_labo_starts_from_the_language_prior_and_keeps_what_it_chose(small):
    everything, few = (quick(small, "labo", learning_rate=0, chosen=count) for count in (0, 1))
    torch.testing.assert_close(everything.head.weight, 100 * small.class_table.softmax(dim=1))
    assert (few.affinity.sum(dim=1) == 1).all() and (few.affinity <= small.class_table).all()
    assert torch.equal(few.head.weight.any(dim=0), few.affinity.any(dim=0))


boxes = st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(1, 20)] * 2).map(
    lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])
)


@given(boxes, boxes)
@example((0, 0, 10, 10), (0, 0, 10, 5))
@example((0, 0, 10, 10), (0, 0, 10, 6))
def test_a_crop_shows_a_concept_if_they_share_over_half_of_their_pixels(crop, box):
    a, b = ({(x, y) for x in range(x1, x2) for y in range(y1, y2)} for x1, y1, x2, y2 in (crop, box))
    labels = crop_labels(Sample("a", Path(), "a", crop=crop), [Detection(0, None), Detection(1, box)], 2)
    assert labels.tolist() == [0, len(a & b) / len(a | b) > 0.5]


@pytest.fixture
def published(bird_folder):
    """The true boxes, written as VLG-CBM's files and numbered by torchvision."""
    data = cx.load_data("images", concepts="concepts.csv")
    rows = read_table(Path("truth/boxes.csv"), ["image"])
    where = {(r["image"], r["part"]): [r.number(corner) for corner in ("x1", "y1", "x2", "y2")] for r in rows}
    Path("birds_train").mkdir()
    for index, (path, _) in enumerate(ImageFolder("images/train").samples):
        name, species = Path(path).relative_to("images").as_posix(), Path(path).parent.name
        found = [
            {"label": f"a {c.name.title()}.", "logit": 0.5 if species in c.classes else 0.1, "box": where[name, c.part]}
            for c in data.concepts
        ]
        whole = {"label": species, "logit": 0.9, "box": [0, 0, 240, 192]}
        Path(f"birds_train/{index}.json").write_text(json.dumps([{"img_path": None}, whole, *found]))
    return replace(data, samples=data.samples[::-1])


def test_published_annotations_reach_their_own_photos(published, birds):
    photos = published.split("train")
    found = read_detections(Path("birds_train"), published, photos, confidence=0.15)
    for sample, truth in zip(photos, published.truth(photos), strict=True):
        assert [concept for concept, _ in found[sample.name]] == truth.nonzero()[:, 0].tolist()
    model = quick(names_only(published), "vlg-cbm", detections="birds_train", clip_model="nowhere", epochs=60)
    assert model.provenance.teacher == ""
    test = birds.split("test")
    scores, truth = model.explain([sample.path for sample in test]).scores, birds.truth(test)
    assert roc_auc_score(truth, scores) > max(roc_auc_score(truth, scores.roll(13, dims=1)), 0.5) + 0.2
    assert evaluate(model, birds).accuracy > 100 / len(birds.classes) + 50


def test_published_annotations_may_leave_out_greyscale_photos(published):
    whole = read_detections(Path("birds_train"), published, photos := published.split("train"), confidence=0.15)
    grey = photos[-4]
    Image.open(grey.path).convert("L").save(grey.path)
    for index in range(4, len(photos)):
        Path(f"birds_train/{index}.json").replace(f"birds_train/{index - 1}.json")
    del whole[grey.name]
    assert read_detections(Path("birds_train"), published, photos, confidence=0.15) == whole
    data = cx.load_data("images", concepts="concepts.csv")
    assert quick(data, "vlg-cbm", detections="birds_train", validation=0).kept.any()


@pytest.mark.parametrize("named", [True, False])
def test_published_annotations_may_follow_the_official_list(named, tmp_path):
    """Those of Places365 name their photo with its class, and those of CIFAR only have a box for the class."""
    listed = [("zoo", "2.jpg"), ("airfield", "2.jpg"), ("zoo", "1.jpg"), ("airfield", "1.jpg")]
    photos = [Sample(f"{c}/{name}", Path("data_256", c, name), c, "train", size=(9, 9)) for c, name in listed]
    data = Dataset(("airfield", "zoo"), tuple(photos), (Concept("sky"),))
    for index, photo in enumerate(photos):
        first = {"img_path": [f"x/data_256_standard/{photo.name}", index % 2] if named else None}
        labels = ["sky", "zoo" if named else photo.class_name]  # an airfield's concepts may include "a zoo"
        rows = [{"label": label, "logit": 0.5, "box": [0, 0, 9, index + 1]} for label in labels]
        (tmp_path / f"{index}.json").write_text(json.dumps([first, *rows]))
    found = read_detections(tmp_path, data, photos, confidence=0.15)
    assert found == {photo.name: [Detection(0, (0, 0, 9, index + 1))] for index, photo in enumerate(photos)}
    (tmp_path / "0.json").write_text((tmp_path / "1.json").read_text())
    with pytest.raises(cx.InputError, match="json is about 'airfield"):
        read_detections(tmp_path, data, photos, confidence=0.15)


def swap_files():
    first, other = Path("birds_train/0.json"), Path("birds_train/20.json")
    first.write_text(other.read_text())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("birds_train/0.json").unlink(), "no 0.json"),
        (lambda: Path("birds_train/7.json").unlink(), "describes 35 photos"),
        (swap_files, "0.json is about"),
        (lambda: Path("birds_train/0.json").write_text('[{"img_path": "x/other.jpg"}]'), "about 'other.jpg'"),
        (lambda: Path("birds_train/0.json").write_text('[{"img_path": null}, {"label": 3}]'), "no VLG-CBM annotation"),
        (lambda: Path("birds_train/0.json").write_text("[{"), "no VLG-CBM annotation"),
    ],
)
def test_annotation_files_that_do_not_fit_are_refused(published, spoil, message):
    spoil()
    with pytest.raises(cx.InputError, match=message):
        quick(published, "vlg-cbm", detections="birds_train", validation=0)


def test_a_crop_has_its_own_features_in_the_cache(small):
    backbone, sample = load_backbone("tiny-birds"), small.samples[0]
    both = [sample, replace(sample, crop=(40, 20, 136, 116))]
    whole, cropped = Encoder(backbone).source(both)(both).grid
    expected = backbone(backbone.view.pixels([open_photo(sample.path).crop(both[1].crop)])).grid[0]
    assert (cropped - expected).norm() < 0.15 * (whole - expected).norm()
