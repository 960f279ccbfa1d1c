"""The audit's pure functions, against scikit-learn, scipy and plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from concept_xai.auditing.edits import far_region
from concept_xai.metrics import classification, interventions
from concept_xai.metrics import concepts as concept_metrics
from concept_xai.metrics import maps as map_metrics
from concept_xai.metrics.bootstrap import Bootstrap, Statistic, confidence_interval, paired_test, ratio
from concept_xai.metrics.concepts import within_class_pairs

seeds = st.integers(0, 10_000)


def draw(seed, photos=60, classes=4):
    """Logits with ties, classes that all occur, and weights of a bootstrap draw that leaves no class out."""
    rng = torch.Generator().manual_seed(seed)
    truth = torch.arange(photos) % classes
    logits = torch.randint(4, (photos, classes), generator=rng).double() + 1.5 * torch.eye(classes)[truth] * (seed % 2)
    weights = torch.randint(3, (photos,), generator=rng).double()
    weights[:classes] += 1
    return logits, truth, weights


@given(seeds)
def test_class_metrics_are_scikit_learns(seed):
    logits, truth, weights = draw(seed)
    predicted, probabilities, by = logits.argmax(dim=1), logits.softmax(dim=1), {"sample_weight": weights.numpy()}
    for ours, theirs in (
        (classification.accuracy, metrics.accuracy_score(truth, predicted, **by)),
        (classification.balanced_accuracy, metrics.balanced_accuracy_score(truth, predicted, **by)),
        (classification.class_recalls, metrics.recall_score(truth, predicted, average=None, **by)),
        (
            classification.brier_score,
            sum(metrics.brier_score_loss(truth == k, probabilities[:, k], **by) for k in range(4)),
        ),
        (classification.log_loss, metrics.log_loss(truth, probabilities, **by)),
    ):
        assert ours(logits, truth, weights=weights).tolist() == pytest.approx(theirs)
    theirs = metrics.top_k_accuracy_score(truth, untied := logits + torch.arange(4) / 100, k=1, **by)
    assert classification.accuracy(untied, truth, weights=weights) == pytest.approx(theirs)


@given(seeds)
def test_auroc_is_scikit_learns_with_ties_and_unknowns(seed):
    scores, classes, weights = draw(seed)
    truth = torch.eye(4)[classes]
    truth[10:20, 0] = math.nan
    for column, ours in enumerate(classification.aurocs(scores, truth, weights=weights)):
        known = ~truth[:, column].isnan()
        theirs = metrics.roc_auc_score(truth[known, column], scores[known, column], sample_weight=weights[known])
        assert ours == pytest.approx(theirs)
    scores += torch.rand(scores.shape, generator=torch.Generator().manual_seed(seed))
    theirs = metrics.roc_auc_score(classes, scores.softmax(dim=1), multi_class="ovr", average=None)
    assert classification.class_aurocs(scores, classes).tolist() == pytest.approx(theirs)


def test_a_column_with_one_answer_has_no_auroc():
    truth = torch.tensor([[1.0, 0, math.nan]]).expand(3, 3)
    assert classification.aurocs(torch.rand(3, 3), truth).isnan().all()


@given(seeds)
def test_calibration_error_is_the_gap_in_scikit_learns_curve(seed):
    logits, truth, _ = draw(seed)
    logits += torch.rand(logits.shape, generator=torch.Generator().manual_seed(seed))
    confidence, predicted = logits.softmax(dim=1).max(dim=1)
    right, said = calibration_curve(predicted == truth, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    theirs = np.average(abs(right - said), weights=counts[counts > 0])
    assert classification.calibration_error(logits, truth) == pytest.approx(theirs)


@given(seeds)
def test_v_score_is_scikit_learns_on_repeated_photos(seed):
    logits, truth, weights = draw(seed)
    clusters = logits.argmax(dim=1)
    theirs = metrics.v_measure_score(*(labels.repeat_interleave(weights.long()) for labels in (truth, clusters)))
    assert classification.v_score(clusters, truth, weights=weights) == pytest.approx(theirs, abs=1e-9)


@given(seeds)
def test_concept_metrics_are_scikit_learns(seed):
    rng = torch.Generator().manual_seed(seed)
    scores, weights = torch.randn(2, 30, 8, generator=rng)
    truth = (torch.rand(30, 8, generator=rng) < 0.4).float()
    truth[0], truth[1] = 1, 0
    picked, seen = concept_metrics.top_concepts(scores * weights, scores, k=3), scores > 0
    for row in range(30):
        eligible = [k for k in range(8) if scores[row, k] > 0 and weights[row, k] > 0]
        best = sorted(eligible, key=lambda k: -scores[row, k] * weights[row, k])[:3]
        assert picked[row].nonzero()[:, 0].tolist() == sorted(best)
    by_photo = {"average": "samples", "zero_division": np.nan}
    assert concept_metrics.top_precision(picked, truth) == pytest.approx(
        metrics.precision_score(truth, picked, **by_photo)
    )
    assert concept_metrics.top_recall(picked, truth) == pytest.approx(metrics.recall_score(truth, picked, **by_photo))
    theirs = [metrics.balanced_accuracy_score(*column) for column in zip(truth.T, seen.T, strict=True)]
    assert concept_metrics.concept_accuracies(scores.sigmoid(), truth).tolist() == pytest.approx(theirs)
    theirs = metrics.recall_score(truth, seen, average=None)
    assert concept_metrics.concept_recalls(scores.sigmoid(), truth).tolist() == pytest.approx(theirs)


def test_a_pick_outside_the_twenty_largest_is_not_taken():
    scores = torch.tensor([[-1.0] * 20 + [1.0]])
    assert not concept_metrics.top_concepts(torch.arange(21.0, 0, -1)[None], scores).any()


@given(seeds)
def test_overlap_is_jaccard_and_recall(seed):
    area, region = torch.rand(2, 9, 9, generator=torch.Generator().manual_seed(seed)) < 0.4
    theirs = [score(region.flatten(), area.flatten()) for score in (metrics.jaccard_score, metrics.recall_score)]
    assert [value.item() for value in map_metrics.iou_and_rep(area, region)] == pytest.approx(theirs)


def test_the_activated_area_is_half_the_maximum_of_the_enlarged_map():
    maps = torch.rand(3, 7, 7, generator=torch.Generator().manual_seed(0)) ** 4
    shown = torch.nn.functional.interpolate(maps[None], 224, mode="bicubic")[0]
    assert (map_metrics.activated_area(maps) != (shown >= shown.amax(dim=(1, 2), keepdim=True) / 2)).sum() < 5


@given(seeds)
def test_cpgp_pools_all_patches_as_scikit_learn_does(seed):
    rng = torch.Generator().manual_seed(seed)
    maps, positive = torch.randint(6, (12, 9), generator=rng).float(), torch.rand(12, 9, generator=rng) < 0.15
    positive[0, :2] = torch.tensor([True, False])
    ours = map_metrics.pooled_aurocs(map_metrics.delong_placements(maps, positive)[:, None])
    assert ours.item() == pytest.approx(metrics.roc_auc_score(positive.flatten(), maps.flatten()))
    hits = [bool(wanted[np.argmax(row)] and np.ptp(row)) for row, wanted in zip(maps.numpy(), positive, strict=True)]
    assert map_metrics.top_patch_hits(maps, positive).tolist() == hits


def test_the_quick_draws_of_a_pooled_auroc_follow_the_exact_ones():
    rng = torch.Generator().manual_seed(0)
    positive = torch.rand(200, 16, generator=rng) < 0.1
    maps = torch.randn(200, 16, generator=rng) + positive * 2 * torch.rand(200, 1, generator=rng)
    weights = Bootstrap(torch.arange(200), draws=30).counts.double()
    quick = map_metrics.pooled_aurocs(map_metrics.delong_placements(maps, positive)[:, None], weights=weights)[:, 0]
    pooled = positive.flatten(), maps.flatten()
    exact = np.array([metrics.roc_auc_score(*pooled, sample_weight=w.repeat_interleave(16)) for w in weights])
    assert abs(quick.numpy() - exact).max() < exact.std() / 5


@given(seeds)
def test_the_match_rank_is_the_first_wanted_place_in_scipys_ranking(seed):
    rng = torch.Generator().manual_seed(seed)
    similarity, wanted = torch.randperm(16, generator=rng).float(), torch.rand(16, generator=rng) < 0.2
    assert map_metrics.first_rank(similarity, wanted) == min(stats.rankdata(-similarity)[wanted], default=math.inf)


@given(seeds, st.sampled_from([1, 7, 250]))
def test_removal_curves_equal_removing_one_by_one(seed, concepts):
    rng = torch.Generator().manual_seed(seed)
    terms, rest = torch.randn(1, concepts, 3, generator=rng).double(), torch.randn(1, 3, generator=rng).double()
    importance, shares = torch.randperm(concepts, generator=rng)[None], interventions.curve_fractions(concepts)
    curves = interventions.removal_curves(terms, rest, interventions.rank_fractions(importance), torch.tensor([1]))
    ranked = terms[0, importance[0].argsort(descending=True)]
    counts = [step * concepts // (len(shares) - 1) for step in range(len(shares))]
    assert curves[0][0].tolist() == [(rest + ranked[n:].sum(dim=0)).argmax() == 1 for n in counts]
    assert curves[1][0].tolist() == [(rest + ranked[:n].sum(dim=0)).argmax() == 1 for n in counts]
    assert interventions.curve_area(curves[0]) == pytest.approx(metrics.auc(shares, curves[0][0].double()))


def test_each_branch_has_its_own_queue():
    ranks = interventions.rank_fractions(torch.tensor([[0.1, 0.9, 0.2, 0.5, 0.3]]), torch.tensor([0, 1, 0, 1, 1]))
    assert ranks[0].tolist() == pytest.approx([1, 1 / 3, 1 / 2, 2 / 3, 1])


@given(st.integers(0, 11), st.integers(0, 11), st.integers(1, 4))
def test_a_lone_regions_far_control_has_its_size_and_lies_in_a_corner(x, y, side):
    own = torch.zeros(16, 16, dtype=torch.bool)
    own[y : y + side, x : x + side] = True
    far = far_region(own, [own])
    assert far.sum() == own.sum() and not (far & own).any() and far[::15, ::15].any() and ndimage.label(far)[1] == 1


def test_the_interval_is_scipys():
    values = torch.randn(300, generator=torch.Generator().manual_seed(0)).exp()
    ours = confidence_interval(Bootstrap(torch.arange(300), draws=4000).resample(Statistic(ratio, values)))
    theirs = stats.bootstrap([values.numpy()], np.mean, method="percentile", random_state=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.02)


def test_the_interval_over_groups_is_that_of_the_groups_means():
    means, groups = torch.randn(40, generator=torch.Generator().manual_seed(0)), torch.arange(40).repeat(5)
    grouped = confidence_interval(Bootstrap(groups).resample(Statistic(ratio, means[groups])))
    alone = confidence_interval(Bootstrap(torch.arange(40)).resample(Statistic(ratio, means)))
    assert (grouped.low, grouped.high) == pytest.approx((alone.low, alone.high))
    assert math.isnan(confidence_interval(Bootstrap(0 * groups).resample(Statistic(ratio, means[groups]))).low)


def test_a_biased_statistics_interval_holds_its_figure():
    classes = torch.arange(200) % 40
    clusters = classes[torch.randperm(200, generator=torch.Generator().manual_seed(0))]
    statistics = (Statistic(classification.v_score, clusters, classes, biased=biased) for biased in (False, True))
    naive, shifted = (confidence_interval(Bootstrap(torch.arange(200)).resample(statistic)) for statistic in statistics)
    assert naive.value < naive.low and shifted.low < shifted.value < shifted.high


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (9, 2), (3, 10), (30, 15), (40, 41)])
def test_the_paired_test_is_mcnemars(wins, losses):
    first = torch.tensor([1] * wins + [0] * losses + [1, 0] * 20)
    second = torch.tensor([0] * wins + [1] * losses + [1, 0] * 20)
    found = paired_test(first, second, torch.ones(len(first)), torch.arange(len(first)))
    exact = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert found.p == pytest.approx(exact, abs=1e-12 if wins + losses <= 13 else 0.006)
    assert found.value == pytest.approx(100 * (wins - losses) / len(first))


@given(st.integers(0, 12), st.integers(0, 12), st.integers(1, 3))
def test_the_paired_interval_leaves_out_zero_exactly_when_the_test_rejects(wins, losses, size):
    first = torch.tensor([1] * wins + [0] * losses + [1, 0] * 30)
    second = torch.tensor([0] * wins + [1] * losses + [1, 0] * 30)
    found = paired_test(first, second, torch.ones(len(first)), torch.arange(len(first)) // size)
    assert (found.low > 0 or found.high < 0) == (found.p <= 0.05) and found.low <= found.value <= found.high


def test_the_paired_interval_is_students_where_that_applies_and_five_groups_have_none():
    gaps = torch.randn(200, generator=torch.Generator().manual_seed(0)).double() + 0.3
    found = paired_test(gaps, torch.zeros(200), torch.ones(200), torch.arange(200))
    assert [found.low, found.high] == pytest.approx(stats.ttest_1samp(100 * gaps, 0).confidence_interval(), abs=0.6)
    assert np.isnan(paired_test(gaps, torch.zeros(200), torch.ones(200), torch.arange(200) % 5).low)


@given(seeds)
def test_auroc_within_a_class_is_scikit_learns_weighted_by_pairs(seed):
    rng, classes, areas, pairs = torch.Generator().manual_seed(seed), torch.arange(40) % 2, [], []
    scores, truth = torch.randint(4, (40, 2), generator=rng).float(), torch.randint(3, (40, 2), generator=rng).float()
    truth[:4], truth[truth == 2] = torch.tensor([[0.0], [0], [1], [1]]), torch.nan
    for each, k in itertools.product(range(2), repeat=2):
        rows = (classes == each) & ~truth[:, k].isnan()
        areas.append(roc_auc_score(truth[rows, k], scores[rows, k]))
        pairs.append((truth[rows, k] == 0).sum() * (truth[rows, k] == 1).sum())
    assert ratio(*within_class_pairs(scores, truth, classes)) == pytest.approx(np.average(areas, weights=pairs))


def test_the_interval_of_auroc_within_a_class_is_as_wide_as_it_varies():
    rng, classes, found = torch.Generator().manual_seed(0), torch.arange(120) % 4, []
    for _ in range(150):
        scores, truth = torch.randn(120, 1, generator=rng), torch.randint(2, (120, 1), generator=rng).float()
        found.append(within_class_pairs(scores, truth, classes))
    spread = torch.stack([ratio(*each) for each in found]).std()
    assert Bootstrap(torch.arange(120)).resample(Statistic(ratio, *found[0]))[1:].std() == pytest.approx(
        spread, rel=0.25
    )


def test_the_paired_test_flips_whole_groups():
    rng, groups = torch.Generator().manual_seed(0), torch.arange(8).repeat(5)
    first, second = torch.randint(4, (2, 40), generator=rng)
    sums = (first - second).view(5, 8).sum(dim=0)
    patterns = [abs(torch.tensor(signs) @ sums) >= abs(sums.sum()) for signs in itertools.product((1, -1), repeat=8)]
    assert paired_test(first, second, torch.full((40,), 3), groups).p == pytest.approx(np.mean(patterns))
