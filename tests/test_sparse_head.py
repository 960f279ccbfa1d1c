"""The shared head against scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from concept_xai.core.sparse_head import fit_sparse_head


def problem(seed, photos=150, concepts=8, count=3):
    torch.manual_seed(seed)
    scores = torch.randn(photos, concepts)
    classes = (scores[:, :4] @ torch.randn(4, count) + torch.randn(photos, count)).argmax(dim=1)
    return scores * torch.logspace(-1, 1, concepts) + 3, classes


@pytest.mark.filterwarnings("ignore:.*penalty.*:FutureWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("penalty", "l1_share"), [(2e-4, 0.99), (0.02, 0.99), (0.05, 0.5)])
def test_it_is_scikit_learns_elastic_net(penalty, l1_share, weighted):
    scores, classes = problem(0)
    sample_weight = 1 + weighted * classes.float()
    weight, bias = fit_sparse_head(scores, classes, 3, penalty=penalty, l1_share=l1_share, sample_weight=sample_weight)
    settings = {"C": 1 / (penalty * sample_weight.sum().item()), "tol": 1e-9, "max_iter": 50_000, "random_state": 0}
    oracle = make_pipeline(StandardScaler(), LogisticRegression(solver="saga", l1_ratio=l1_share, **settings))
    oracle.fit(
        inputs := scores.double().numpy(), classes.numpy(), logisticregression__sample_weight=sample_weight.numpy()
    )
    np.testing.assert_allclose((scores @ weight.T + bias).softmax(dim=1), oracle.predict_proba(inputs), atol=1e-3)
    np.testing.assert_allclose(weight * scores.std(dim=0, correction=0), oracle[1].coef_, atol=0.01)
    assert np.array_equal(weight == 0, oracle[1].coef_ == 0) and (weight == 0).any()


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 4))
def test_it_has_the_asked_number_of_concepts_per_class(seed, count):
    weight, _ = fit_sparse_head(*problem(seed), 3, per_class=count)
    assert weight.count_nonzero() == 3 * count


def test_a_score_that_never_varies_gets_no_weight():
    scores, classes = problem(1)
    scores[:, 0], scores[:, 1] = 0, 0.1
    for count in (0, 99):
        weight, bias = fit_sparse_head(scores, classes, 3, per_class=count)
        assert not weight[:, :2].any() and weight[:, 2:].any() and bias.isfinite().all()
