"""The decision rule: from a photo's scores to a diagnosis and a confidence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leafsight.core.boxes import Array, Boxes
from leafsight.core.records import Classes
from leafsight.runtime.detection import LOWEST_SCORE, sigmoid

BOX_CONFIDENCE = 0.25
ERROR_RATE = 0.2
TOP_BOXES = 8


def logit(probability: Array) -> Array:
    clipped = np.clip(probability, LOWEST_SCORE, 1 - LOWEST_SCORE)
    return np.log(clipped / (1 - clipped))


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def top_scores(boxes: Boxes, classes: Classes) -> Array:
    """[diagnoses, TOP_BOXES]: the best scores of each diagnosis' boxes, highest first."""
    scores = np.zeros((len(classes.diagnoses), TOP_BOXES), np.float32)
    diagnoses = classes.diagnosis_index[boxes.classes]
    for diagnosis in np.unique(diagnoses):
        best = boxes.scores[diagnoses == diagnosis][:TOP_BOXES]
        scores[diagnosis, : len(best)] = best
    return scores


def features(scores: Array) -> Array:
    """What a fitted rule reads: for each diagnosis, its best box and its top boxes together, averaged over views."""
    return np.concatenate([logit(scores[..., 0]).mean(1), logit(scores.mean(-1)).mean(1)], axis=1)


@dataclass(frozen=True)
class Rule:
    """The paper's rule (the most confident box, healthy without one), or a linear one fitted over it."""

    threshold: float = BOX_CONFIDENCE
    fitted: tuple[int, ...] = ()  # The diagnoses that `weights` and `biases` have a row for.
    weights: tuple[tuple[float, ...], ...] = ()
    biases: tuple[float, ...] = ()
    calibration: tuple[float, float] = (1.0, 0.0)  # Slope and offset on the confidence's logit.

    def decide(self, scores: Array) -> tuple[Array, Array]:
        """`scores` is [photos, views, diagnoses, TOP_BOXES]. Returns each photo's diagnosis and confidence."""
        best = scores[:, 0, :, 0]
        top = best.max(1)
        boxed = top >= self.threshold
        choice = np.where(boxed, best.argmax(1), best.shape[1] - 1)
        confidence = np.where(boxed, top, 1 - best[:, :-1].max(1))
        if self.fitted:
            chances = softmax(features(scores) @ np.array(self.weights).T + self.biases)
            known = np.isin(choice, self.fitted)  # A diagnosis that the fit never saw keeps the plain rule.
            choice = np.where(known, np.array(self.fitted)[chances.argmax(1)], choice)
            confidence = np.where(known, chances.max(1), confidence)
        return choice, self.calibrated(confidence)

    def calibrated(self, confidence: Array) -> Array:
        slope, offset = self.calibration
        return sigmoid(slope * logit(confidence) + offset)
