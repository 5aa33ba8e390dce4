"""Which hard samples to keep, given what they cost each disease in recall."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leafsight.core.records import HEALTHY
from leafsight.methods.mining import HardSample


@dataclass(frozen=True)
class Selection:
    theta: float
    keep_rates: dict[str, float]  # A disease that isn't here keeps all its samples.


def recall_drops(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    # Rounded, so that a fall of exactly θ is not more than θ.
    return {disease: round(before[disease] - after[disease], 6) for disease in before if disease != HEALTHY}


def all_or_none(drops: Mapping[str, float], theta: float) -> Selection:
    """The paper's Algorithm 1."""
    return Selection(theta, {disease: float(drop <= theta) for disease, drop in drops.items()})


def distinct_selections(drops: Mapping[str, float], lowest: float) -> list[Selection]:
    """The paper searches θ from `lowest` to the largest drop. The selection changes only where θ passes a drop."""
    return [all_or_none(drops, theta) for theta in sorted({lowest, *(d for d in drops.values() if d > lowest)})]


def in_proportion(drops: Mapping[str, float], theta: float, least: float) -> Selection:
    """Keep the share that costs θ points, taking the cost to grow in step with the number kept."""
    return Selection(theta, {name: max(least, theta / drop) if drop > theta else 1.0 for name, drop in drops.items()})


def kept(samples: Sequence[HardSample], selection: Selection) -> list[HardSample]:
    """Evenly through each disease's confidences: the hardest samples alone would be the likeliest to be sick."""
    chosen = set()
    for disease in {sample.disease for sample in samples}:
        own = sorted((s for s in samples if s.disease == disease), key=lambda s: (s.confidence, s.digest))
        count = math.ceil(len(own) * selection.keep_rates.get(disease, 1.0))
        chosen |= {own[int(place)].digest for place in (np.arange(count) + 0.5) * len(own) / max(count, 1)}
    return [sample for sample in samples if sample.digest in chosen]
