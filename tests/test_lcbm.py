"""LCBM against autograd, pytorch-grad-cam, scipy and the paper's equations worked by hand."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from scipy.special import rel_entr, softmax
from torch import nn

import concept_xai as cx
from concept_xai.backbones.backbone import Features
from concept_xai.backbones.sources import load_backbone
from concept_xai.core.batches import Batch
from concept_xai.data.dataset import Concept
from concept_xai.data.images import open_photo
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.methods.lcbm import LCBM, LCBMOptions
from concept_xai.methods.prototypes import keep_top_k, locality_loss
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.planning import plan_fit


class PaperScores(nn.Module):
    """The concept scores as the paper writes them: pool, then a linear layer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def from_grid(self, grid):
        return self.model.concept_layer(self.model.standardise(grid.mean((1, 2))))

    def forward(self, pixels):
        return self.from_grid(self.model.backbone(pixels).grid)


@pytest.fixture(scope="module")
def on_resnet(birds):
    torch.manual_seed(0)
    backbone = load_backbone(timm.create_model("resnet50", zero_init_last=False), size=128)
    model = LCBM(backbone, birds.classes, birds.concepts[:6], LCBMOptions()).eval()
    pixels = backbone.view.pixels([open_photo(sample.path) for sample in birds.samples[:4]])
    model.standardise.fit([backbone(pixels).grid])
    return model, pixels[:1]


def test_maps_equal_equation_3_by_autograd(on_resnet):
    model, pixels = on_resnet
    grid = model.backbone(pixels).grid.requires_grad_()
    scores, explanation = PaperScores(model).from_grid(grid), model.explain(pixels)
    torch.testing.assert_close(explanation.scores, scores, atol=1e-4, rtol=1e-4)
    for concept, score in enumerate(scores[0]):
        (gradient,) = torch.autograd.grad(score, grid, retain_graph=True)
        influence = (grid * gradient.mean((1, 2), keepdim=True)).sum(-1)
        torch.testing.assert_close(explanation.maps[:, concept], influence, atol=1e-6, rtol=1e-4)


def test_attention_equals_pytorch_grad_cam(on_resnet):
    model, pixels = on_resnet
    ours = F.interpolate(model.explain(pixels).attention, 128, mode="bilinear")[0].flatten(1)
    ours = ours - ours.amin(1, keepdim=True)  # pytorch-grad-cam scales once more after resizing
    ours = ours / (ours.amax(1, keepdim=True) + 1e-7)
    assert (ours.amax(1) > 0.99).sum() >= 3
    with GradCAM(PaperScores(model), [model.backbone.network.layer4]) as cam:
        for concept in range(6):
            theirs = cam(pixels.clone().requires_grad_(), [ClassifierOutputTarget(concept)])
            np.testing.assert_allclose(ours[concept], theirs.ravel(), atol=1e-5)


def hand_case(**options):
    """Two positions, with the features (2, 0) and (0, 2), three concepts and two classes."""
    concepts = [Concept(name) for name in "abc"]
    model = LCBM(SimpleNamespace(width=2), ["x", "y"], concepts, LCBMOptions(k1=2, k2=1, alpha=2, beta=3, **options))
    for layer, weight in [
        (model.concept_layer, [[1, 0], [0, 0], [6, 4]]),
        (model.head, [[1, 0, 0], [0, 0, 0]]),
        (model.auxiliary_head, [[1, 0], [0, 0]]),
    ]:
        layer.weight.data, layer.bias.data = torch.tensor(weight).float(), torch.zeros(len(weight))
    model.prototypes.vectors.data = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])
    # The shortlists are {a, b} and {b, c}. Their best prototypes are a and b, so nobody keeps c.
    teacher = SimpleNamespace(scores=lambda _: torch.tensor([[[0.5, 0.9, 0.1], [0.1, 0.5, 0.9]]]))
    features = Features(torch.tensor([[[[2.0, 0], [0, 2]]]]), None)
    return model, model.losses(Batch([], features, torch.tensor([0]), None, torch.ones(1), teacher))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def two_way_kl(p, q):
    """Between two distributions over two positions, each given by its logit."""
    return sum(sigmoid(s * p) * math.log(sigmoid(s * p) / sigmoid(s * q)) for s in (1, -1))


def test_the_three_losses_by_hand():
    _, losses = hand_case()
    # The scores are (1, 0, 10), so the logits are (1, 0).
    assert losses["class"].item() == pytest.approx(-math.log(sigmoid(1)))
    # With its 1/HW, V is (1, 0) for a, against the target (1, -10), and (0, 0) for b, against (-10, 1).
    # Nobody keeps c, so its V of (6, 4) meets a flat target.
    assert losses["local"].item() == pytest.approx(2 * (two_way_kl(1, 11) + two_way_kl(0, -11) + two_way_kl(2, 0)))
    # The first position mixes a and b as e : 1, and the second b and c. Only the first coordinate is read.
    assert losses["auxiliary"].item() == pytest.approx(-3 * math.log(sigmoid((sigmoid(1) - sigmoid(-1)) / 2)))


def test_the_departures_by_hand():
    _, losses = hand_case(direction="reverse", temperature=1, sum_over="kept")
    assert losses["local"].item() == pytest.approx(2 * (two_way_kl(11, 2) + two_way_kl(-11, 0)))


def test_prototypes_learn_from_the_auxiliary_loss_alone():
    model, losses = hand_case()
    (losses["class"] + losses["local"]).backward()
    assert model.prototypes.vectors.grad is None and model.concept_layer.weight.grad.any()
    losses["auxiliary"].backward()
    assert model.prototypes.vectors.grad.any()


def test_locality_loss_agrees_with_scipy():
    generator = torch.Generator().manual_seed(0)
    influence, similarity, teacher = torch.rand(3, 4, 5, 30, generator=generator)
    kept = keep_top_k(similarity, teacher.topk(4, dim=-1).indices, 2)
    assert (kept.sum(-1) == 2).all() and not kept.any(1).all()
    terms = rel_entr(softmax(influence.numpy(), axis=1), softmax(np.where(kept, similarity, -10), axis=1)).sum(1)
    assert locality_loss(influence, similarity, kept).item() == pytest.approx(terms.sum() / 4, rel=1e-5)
    only_kept = locality_loss(influence, similarity, kept, only_kept=True)
    assert only_kept.item() == pytest.approx(terms[kept.any(1)].sum() / 4, rel=1e-5)


def test_clip_and_the_presets_give_the_papers_equations_and_backbone(birds):
    def settled(teacher, concepts=27, backbone=None, **options):
        data = replace(birds, concepts=tuple(Concept(f"concept {n}", "wing") for n in range(concepts)))
        plan = plan_fit(data, "lcbm", teacher=teacher, backbone=backbone, options=options)
        return plan.backbone, plan.options.temperature, plan.options.sum_over, plan.options.k1, plan.options.k2

    assert settled("clip") == ("resnet50.tv_in1k", 0, "all", 3, 2)
    assert settled("clip", backbone="tiny-birds") == ("tiny-birds", 0, "all", 3, 2)
    assert [settled("clip", concepts)[3:] for concepts in (2, 74, 400)] == [(1, 1), (4, 2), (7, 3)]
    assert settled("clip", preset="cub") == settled("clicks", preset="cub") == ("resnet50.tv_in1k", 0, "all", 7, 3)
    assert settled("clicks") == ("facebook/dinov2-small", 1, "kept", 7, 3)
    for preset in LCBMOptions.PRESETS:
        assert not plan_fit(birds, "lcbm", teacher="clip", options={"preset": preset}).requirements.departures


def test_a_run_from_before_these_options_says_how_it_was_trained():
    options = cx.load(Path(__file__).parent / "stored/format-2/lcbm").options
    assert (options.temperature, options.sum_over) == (1, "kept")


def test_a_preset_lies_beneath_the_users_options():
    options = LCBMOptions.parse({"k2": 2, "preset": "imagenet-animal"})
    assert (options.alpha, options.beta, options.crop_size, options.k1, options.k2) == (1.0, 0.1, 74, 5, 2)
    assert (options.batch_size, options.backbone_learning_rate, options.patience) == (8, 1e-5, 3)


def test_the_paper_preset_trains_resnet_50_end_to_end(small, tmp_path):
    network = timm.create_model("resnet50")
    before = network.conv1.weight.clone()
    options = {"preset": "cub", "clip_model": tiny_clip()}
    model = cx.fit(
        small, "lcbm", teacher="clip", backbone=network, finetune=True, image_size=64, epochs=1, options=options
    )
    assert not torch.equal(model.backbone.network.conv1.weight, before) and torch.equal(network.conv1.weight, before)
    model.save(tmp_path / "run")
    photo = small.samples[0].path
    assert cx.load(tmp_path / "run", backbone=network).explain(photo).records() == model.explain(photo).records()
    assert model.prototype_similarity([photo]).shape == (1, len(small.concepts), 2, 2)


@cache
def scored(teacher, alpha):
    data, options = (
        example_birds(clicks=teacher == "clicks"),
        {"refit": False, "clip_model": tiny_clip(), "alpha": alpha},
    )
    return evaluate(cx.fit(data, "lcbm", teacher=teacher, backbone="tiny-birds", options=options), example_birds())


@pytest.mark.parametrize("teacher", ["clip", "clicks", "annotations"])
def test_each_teacher_makes_it_point_far_better_than_alpha_0(teacher):
    taught, untaught = scored(teacher, 0.5), scored("annotations", 0)  # at 0, the teacher has no say in the maps
    assert taught.pointing > 2 * untaught.pointing and taught.pointing > untaught.pointing + 20
    assert taught.pointing > taught.swapped + 20 and taught.accuracy > 85
