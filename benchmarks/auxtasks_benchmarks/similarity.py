"""How alike the features of different contenders are."""

from collections.abc import Mapping

import numpy as np


def mean_cka(features: Mapping[str, Mapping[int, np.ndarray]]) -> tuple[list[str], np.ndarray]:
    """From features by name and then by seed, the names that have any, and the mean linear CKA between their runs.

    Two runs of one seed start from the same weights, so such pairs count only if there are no others.
    """
    names = [name for name, by_seed in features.items() if by_seed]
    seeds = sorted({seed for name in names for seed in features[name]})
    # CKA is the inner product of normalised Gram matrices, so all pairs of seeds need only their sums.
    present = np.array([[seed in features[name] for seed in seeds] for name in names])
    sums = np.zeros(())
    same_seed = np.zeros(())
    for seed in seeds:
        grams = np.stack([_gram(features[name].get(seed), next(iter(features[name].values()))) for name in names])
        sums = sums + grams
        same_seed = same_seed + grams @ grams.T
    if len(seeds) < 2:
        return names, np.atleast_2d(same_seed)
    counts = present.sum(axis=1)
    pairs = np.outer(counts, counts) - present.astype(int) @ present.T
    return names, (np.inner(sums, sums) - same_seed) / np.where(pairs > 0, pairs, np.nan)


def _gram(features: np.ndarray | None, like: np.ndarray) -> np.ndarray:
    """Centred, of unit norm, and flat; zeros for no features, and NaN for constant ones."""
    if features is None:
        return np.zeros(len(like) ** 2)
    centred = np.asarray(features, float) - features.mean(axis=0, dtype=float)
    gram = (centred @ centred.T).ravel()
    return gram / (np.linalg.norm(gram) or np.nan)
