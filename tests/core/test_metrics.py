import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auxtasks import metrics


@given(st.integers(0, 10**6))
def test_ranks_of_a_matrix_with_known_singular_values(seed):
    left, right = (np.linalg.qr(np.random.default_rng([seed, n]).normal(size=(n, 4)))[0] for n in (100, 6))
    features = left * [8, 8, 0.15, 0.05] @ right.T
    shares = np.array([8, 8, 0.15, 0.05]) / 16.2
    assert (metrics.srank(features), metrics.feature_rank(features)) == (3, 3)
    assert metrics.effective_rank(features) == pytest.approx(np.prod(shares**-shares))
    assert metrics.feature_norm(features) == pytest.approx(np.sqrt(128.025) / 10)
    assert (metrics.srank(features / 1000), metrics.feature_rank(features / 1000)) == (3, 0)


def test_nothing_has_rank_zero_and_is_all_dormant():
    expected = {"feature_rank": 0, "srank": 0, "effective_rank": 0, "feature_norm": 0, "dormant_share": 1}
    assert metrics.summary(np.zeros((9, 4))) == expected
    assert metrics.dormant_share([[1, -1, 0.01, 2], [1, 1, 0.01, 0]]) == 0.25


@given(st.integers(0, 10**6))
def test_cka_is_the_cosine_of_centred_gram_matrices_and_a_probe_is_a_projection(seed):
    generator = np.random.default_rng(seed)
    x, y, centring = generator.normal(size=(20, 3)), generator.normal(size=(20, 5)), np.eye(20) - 1 / 20
    first, second = (centring @ z @ z.T @ centring for z in (x, y))
    assert metrics.linear_cka(x, y) == pytest.approx(
        np.sum(first * second) / np.sqrt(np.sum(first**2) * np.sum(second**2))
    )
    assert metrics.linear_cka(x, 3 * x[:, ::-1] + 7) == pytest.approx(1)
    assert metrics.value_probe(x, y[:, 0]) == pytest.approx(np.sin(metrics.grassmann_distance(x, y[:, 0])))
