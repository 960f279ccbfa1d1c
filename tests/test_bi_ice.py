"""Bi-ICE against its equations written the long way, and with each kind of supervision."""

from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.decomposition import PCA
from torch import nn

import concept_xai as cx
from concept_xai.backbones.backbone import weights_digest
from concept_xai.backbones.normalisation import PCAProjection
from concept_xai.data.dataset import Concept
from concept_xai.data.images import open_photo
from concept_xai.datasets.synthetic_dataset import example_birds
from concept_xai.methods.bi_ice import ProjectedBranch
from concept_xai.methods.bi_ice_options import BiICEOptions
from concept_xai.methods.binding import Branch, sparsity_loss
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.evaluation import evaluate
from concept_xai.training.planning import plan_fit


def quick(data, **options):
    return cx.fit(data, "bi-ice", backbone="tiny-birds", options={"epochs": 2, "refit": False, **options})


def the_long_way(branch, tokens):
    """Logits and each token's share R (batch, tokens, concepts, classes), with every projection where it is written."""
    binding, broadcast, width = branch.binding, branch.broadcast, tokens.shape[-1]
    inputs, slots = binding.token_norm(tokens), branch.table.expand(len(tokens), -1, -1)
    for last in (False, True):
        slots = slots.detach() + branch.table - branch.table.detach() if last else slots
        won = (binding.query(binding.concept_norm(slots)) @ binding.key(inputs).mT / width**0.5).softmax(dim=1)
        taken = won / (won.sum(dim=2, keepdim=True) + 1e-8) @ binding.value(inputs)
        slots = torch.stack([binding.update(new, old) for new, old in zip(taken, slots, strict=True)])
    slots, refined, shares = slots + branch.offset, [], 0
    pieces = (broadcast.query(tokens), broadcast.key(slots), broadcast.value(slots), branch.head.weight)
    for query, key, value, weight in zip(*(piece.chunk(broadcast.heads, -1) for piece in pieces), strict=True):
        attention = (query @ key.mT / key.shape[-1] ** 0.5).softmax(dim=-1)
        refined.append(attention @ value)
        shares = shares + attention[..., None] * (value @ weight.T)[:, None] / tokens.shape[1]
    return branch.head(torch.cat(refined, dim=-1)).mean(dim=1), shares


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 5), st.sampled_from([1, 2, 3]))
def test_a_branch_and_its_gradients_follow_the_equations(seed, tokens, concepts, heads):
    torch.manual_seed(seed)
    branch = Branch(12, concepts, 4, heads, passes=2, dropout=0.1, offset=True).double().eval()
    nn.init.normal_(branch.offset)
    inputs = torch.randn(2, tokens, 12).double()
    found, (logits, shares) = branch(inputs), the_long_way(branch, inputs)
    torch.testing.assert_close(found.logits, logits)
    torch.testing.assert_close(found.evidence @ branch.head.weight.T, shares.sum(dim=1))
    ours, theirs = (torch.autograd.grad(x.square().sum(), [*branch.parameters()]) for x in (found.logits, logits))
    torch.testing.assert_close(ours, theirs)


def test_a_spatial_branch_on_a_vit_s_has_the_size_that_the_supplement_implies():
    branch = Branch(384, 50, 200, heads=2, passes=2, dropout=0.1, offset=False)
    assert sum(weight.numel() for weight in branch.parameters()) == 1_869_512


def test_dropout_leaves_the_scores_and_the_mean_logits_alone():
    torch.manual_seed(0)
    branch, tokens = Branch(8, 3, 2, 2, passes=2, dropout=0.1, offset=False), torch.randn(1, 9, 8)
    noisy, clean = branch(tokens.expand(4000, -1, -1)), branch.eval()(tokens)
    torch.testing.assert_close(noisy.scores[:1], clean.scores)
    assert noisy.logits.std(dim=0).min() > 0
    torch.testing.assert_close(noisy.logits.mean(dim=0), clean.logits[0], atol=0.01, rtol=0)


@pytest.mark.parametrize("warm_start", [True, False])
def test_the_class_loss_alone_reaches_every_row_of_both_concept_tables(small, warm_start):
    model = quick(small, supervision="none", warm_start=warm_start, epochs=1)
    logits = model(model.backbone.view.pixels([open_photo(sample.path) for sample in small.samples[:4]]))
    tables = [side.branch.table for side in model.sides.values()]
    gradients = torch.autograd.grad(nn.functional.cross_entropy(logits, torch.arange(4)), tables)
    assert len(gradients) == 2 and all(gradient.abs().sum(dim=1).gt(0).all() for gradient in gradients)


def test_the_sparsity_loss_is_the_entropy_over_k():
    scores = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0)).softmax(dim=-1)
    assert sparsity_loss(scores).item() == pytest.approx(entropy(scores, axis=-1).mean() / 7, rel=1e-5)


def test_the_sparsity_loss_lowers_the_entropy(small):
    photos, settings = [sample.path for sample in small.split("test")], {"supervision": "none", "anchor_weight": 0}
    models = (
        quick(small, **settings, global_concepts=0, epochs=60, learning_rate=0.01, sparsity_weight=weight)
        for weight in (0, 10)
    )
    without, strong = (entropy(model.explain(photos).attention, axis=1).mean() for model in models)
    assert strong < without / 2


def test_narrowing_is_principal_component_analysis():
    tokens = torch.randn(300, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)
    tokens, narrow = tokens - tokens.mean(dim=0), PCAProjection(8, 3)
    narrow.fit(tokens, standardise=False)
    expected = torch.tensor(PCA(3).fit_transform(tokens.numpy()))
    torch.testing.assert_close(
        narrow(tokens).flip(1).abs(), (expected / expected.square().mean().sqrt()).abs(), atol=1e-3, rtol=0
    )


def test_discovered_concepts_are_used_and_lie_in_different_places(birds):
    model = cx.fit(replace(example_birds(clicks=False), concepts=()), backbone="tiny-birds", options={"refit": False})
    explanation = model.explain([sample.path for sample in birds.split("test")])
    assert model.method == "bi-ice" and explanation.has_map.tolist() == [True] * 20 + [False] * 20
    maps = explanation.attention[:, :20].transpose(0, 1).flatten(1)
    likest = (torch.corrcoef(maps) - torch.eye(20)).amax(dim=1)
    assert len(maps.argmax(dim=0).unique()) >= 16
    assert likest.mean() < 0.7  # 1 if concepts collapse into copies; 0.2 to 0.4, by the processor's rounding, if not
    assert evaluate(model, birds).accuracy > 90 and 0.05 < explanation.unplaced.mean() < 0.95


@pytest.mark.parametrize("teacher", ["clip", "clicks", "annotations"])
def test_any_teacher_gives_spatial_labels(birds, teacher):
    data = example_birds(clicks=teacher == "clicks")
    options = {"refit": False, "clip_model": tiny_clip(), "epochs": 8}
    result = evaluate(cx.fit(data, "bi-ice", teacher=teacher, backbone="tiny-birds", options=options), birds)
    assert result.pointing > 50 and result.swapped < 20 and result.unplaced == 0


@pytest.mark.parametrize("augment", ["", "flip"])
def test_without_spread_a_point_labels_the_patch_that_holds_it(birds, monkeypatch, augment):
    seen, labels_of = [], ProjectedBranch._labels

    def spy(side, batch):
        labels = labels_of(side, batch)
        seen.extend(zip(batch.samples, labels.unflatten(1, batch.features.grid.shape[1:3]), strict=True))
        return labels

    monkeypatch.setattr(ProjectedBranch, "_labels", spy)
    few = replace(birds, samples=tuple(sample for sample in birds.split("train") if sample.marks)[::2])
    quick(few, supervision="spatial", spread=0, augment=augment, validation=0)
    mirrored = 0
    for sample, labels in seen:
        expected, points = torch.zeros_like(labels), {mark.part: mark.point for mark in sample.marks}
        for index in birds.truth([sample])[0].nonzero()[:, 0]:
            if point := points.get(birds.concepts[index].part):
                (x, y), (width, height), (rows, columns, _) = point, sample.size, labels.shape
                expected[int(rows * y / height), int(columns * x / width), index] = True
        assert expected.any() and (labels.equal(expected) or labels.equal(expected.flip(1)))
        mirrored += not labels.equal(expected)
    assert seen and bool(mirrored) == bool(augment)


def test_global_and_spatial_labels_together(birds):
    tails = [Concept(tail, classes=tuple(c for c in birds.classes if tail in c)) for tail in ("fork", "fan", "pin")]
    data = replace(birds, concepts=(tails[0], *birds.concepts, *tails[1:]))
    model, test = quick(data, supervision="both", epochs=10), data.split("test")
    explanation = model.explain([sample.path for sample in test])
    assert model.concepts == [concept.name for concept in data.concepts]
    assert (~explanation.has_map).nonzero()[:, 0].tolist() == [0, 28, 29]
    guess, truth = (table[:, ~explanation.has_map].argmax(dim=1) for table in (explanation.scores, data.truth(test)))
    assert (guess == truth).float().mean() > 0.9 and evaluate(model, data).pointing > 50
    total = explanation.bias[3] + explanation.contributions(3).sum(dim=1)
    torch.testing.assert_close(total, explanation.logits[:, 3], atol=1e-4, rtol=0)


def test_a_table_alone_teaches_global_concepts_without_clip(bird_folder):
    model = quick(cx.load_data("images", concepts="concepts.csv"), clip_model="nowhere")
    assert model.provenance.teacher == "" and all(concept.is_global for concept in model.vocabulary)


def test_a_data_sets_own_attributes_wait_to_be_asked_for():
    data = replace(example_birds(clicks=False), bundled_concepts=True)
    plans = [plan_fit(data, "bi-ice", teacher=teacher) for teacher in (None, "annotations")]
    assert [len(plan.data.concepts) for plan in plans] == [0, 27]


@pytest.mark.parametrize(
    ("concepts", "options", "message"),
    [
        (None, {"supervision": "global"}, "--concepts"),
        ("concept,part\nred,crown", {"supervision": "global"}, "class column"),
        ("concept,class\nred,red-crowned fantail", {"supervision": "spatial"}, "part column"),
        (None, {"spatial_concepts": 0, "global_concepts": 0}, "no concept"),
        (None, {"heads": 5}, "5 heads"),
    ],
)
def test_what_cannot_be_supervised_is_refused(bird_folder, concepts, options, message):
    if concepts:
        Path("mine.csv").write_text(concepts)
    with pytest.raises(cx.InputError, match=message):
        quick(cx.load_data("images", concepts=concepts and "mine.csv", clicks="clicks.csv"), **options)


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_preset_on_vits_and_resnets_frozen_or_not(small, name, finetune):
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=0)
    options = {"preset": "analysis", "epochs": 1, "global_concepts": 2}
    model = cx.fit(small, "bi-ice", backbone=network, finetune=finetune, options=options)
    assert (weights_digest(model.backbone.network) != weights_digest(network)) == finetune
    model.save("run")
    (record,) = cx.load("run", backbone=network).explain(small.samples[0].path).records()
    assert record == model.explain(small.samples[0].path).records()[0]
    total = record["bias"] + sum(concept["contribution"] for concept in record["concepts"])
    assert total == pytest.approx(record["logit"], abs=1e-4)


def test_presets_hold_the_supplements_tables():
    names = ("batch_size", "epochs", "learning_rate", "explanation_weight", "weight_decay", "sparsity_weight")
    for preset, row in {
        "cifar100": (64, 20, 1e-4, 1, 1e-3, 0.5),
        "cub": (32, 50, 1e-5, 1, 1e-3, 0.5),
        "imagenet": (64, 10, 1e-4, 0, 1e-3, 10),
        "places365": (64, 10, 1e-4, 0, 1e-3, 10),
        "analysis": (64, 50, 5e-5, 10, 1e-3, 0.5),
    }.items():
        options = BiICEOptions.parse({"preset": preset})
        assert tuple(getattr(options, name) for name in names) == row
        assert not (options.warm_start or options.anchor_weight or options.width)


def test_a_recording_is_saved_and_changes_nothing(small):
    plain, watched = (quick(small, supervision="none", epochs=3, record=count) for count in (0, 99))
    assert plain.recording is None
    assert torch.equal(plain.sides["global"].branch.table, watched.sides["global"].branch.table)
    watched.save("run")
    photos, vectors, maps = cx.load("run").recording
    assert photos == watched.provenance.validated_on and torch.equal(maps, watched.recording.maps)
    assert vectors.shape == (3, 12, 40, 96) and not torch.equal(vectors[0], vectors[2])
    paths = {sample.digest: sample.path for sample in small.samples}
    torch.testing.assert_close(
        maps[-1], watched.explain([paths[photo] for photo in photos]).attention, atol=0.01, rtol=0
    )
