"""Anchors that suit a dataset's boxes."""

import numpy as np
from sklearn.cluster import KMeans

from leafsight.core.boxes import Array

_SAMPLES = 10_000


def coverage(anchors: Array, sizes: Array, anchor_ratio: float) -> float:
    """The share of boxes that some anchor can answer for."""
    mismatch = np.abs(np.log(sizes[:, None] / anchors.reshape(-1, 2))).max(2).min(1)
    return float((mismatch < np.log(anchor_ratio)).mean())


def fit_anchors(sizes: Array, zoom: tuple[float, float], shape: tuple[int, ...]) -> Array:
    """Cluster the sizes that training will see. In logarithms, because the assignment compares ratios."""
    rng = np.random.default_rng(0)
    seen = np.log(rng.choice(sizes, _SAMPLES)) + np.log(rng.uniform(min(zoom), max(zoom), (_SAMPLES, 1)))
    seen += rng.normal(0, 0.05, seen.shape)  # Boxes of a single size still give distinct anchors.
    centres = KMeans(shape[0] * shape[1], n_init=1, random_state=0).fit(seen).cluster_centers_
    return np.exp(centres[np.argsort(centres.sum(1))]).reshape(shape).round(1).astype(np.float32)
