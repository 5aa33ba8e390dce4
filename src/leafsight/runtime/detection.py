"""From a network's outputs to boxes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leafsight.core.boxes import Array, Boxes, iou
from leafsight.core.errors import LeafsightError
from leafsight.runtime.photos import letterbox

LOWEST_SCORE = 0.001
SUPPRESSION_IOU = 0.6
MOST_BOXES = 500
_BLOCK = 128
_PIXELS_A_BATCH = 16 * 384 * 384

Detect = Callable[[Array], list[Boxes]]  # uint8 [photos, height, width, 3] → candidates, in pixels


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def require_finite(outputs: Array) -> None:
    # NaN passes no threshold, and would read as "no box, so healthy".
    if not np.isfinite(outputs).all():
        raise LeafsightError("The network's output is not finite: its weights are damaged or its training diverged.")


def centre_and_size(activated: Any, cell: Any, anchor: Any) -> tuple[Any, Any]:
    """YOLOv5's box from four sigmoids, in cells. It serves NumPy here and torch in the loss."""
    return activated[:, :2] * 2 - 0.5 + cell, (activated[:, 2:4] * 2) ** 2 * anchor


def decode_yolo(levels: Sequence[Array], anchors: Array, strides: Sequence[int]) -> Boxes:
    """One photo's logits, [rows, columns, anchors, 5 + classes] a level, to a candidate for each box and class."""
    found = []
    for logits, sizes, stride in zip(levels, anchors, strides, strict=True):
        require_finite(logits)
        row, column, anchor = np.nonzero(logits[..., 4] > np.log(LOWEST_SCORE))
        activated = sigmoid(logits[row, column, anchor])
        centre, size = centre_and_size(activated, np.stack([column, row], 1), sizes[anchor] / stride)
        xyxy = np.hstack([centre - size / 2, centre + size / 2]) * stride
        scores = activated[:, 4:5] * activated[:, 5:]
        box, kind = np.nonzero(scores > LOWEST_SCORE)
        found.append(Boxes.of(xyxy[box], kind, scores[box, kind]))
    return Boxes.join(found)


def suppress(boxes: Boxes, threshold: float = SUPPRESSION_IOU) -> Boxes:
    """Greedy suppression within each class, a block at a time so that memory stays flat. It has no time limit."""
    order = np.argsort(-boxes.scores, kind="stable")
    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        rivals = np.concatenate([kept, block])
        clash = iou(boxes.xyxy[rivals], boxes.xyxy[block]) > threshold
        clash &= boxes.classes[rivals, None] == boxes.classes[block]
        beaten: Any = clash[: len(kept)].any(0)
        within = np.triu(clash[len(kept) :], 1)
        for index in np.flatnonzero(within.any(1) & ~beaten):
            if not beaten[index]:
                beaten |= within[index]
        kept = np.concatenate([kept, block[~beaten]])
        if len(kept) >= MOST_BOXES:
            break
    return boxes[kept[:MOST_BOXES]]


def find_boxes(detect: Detect, photos: Sequence[Array], stride: int) -> list[Boxes]:
    """Only photos of one padded shape share a batch, so a photo's boxes don't depend on its neighbours."""
    padded = [letterbox(pixels, stride) for pixels in photos]
    by_shape = defaultdict(list)
    for index, pixels in enumerate(padded):
        by_shape[pixels.shape[:2]].append(index)
    found = {}
    for (rows, columns), indices in by_shape.items():
        step = max(1, _PIXELS_A_BATCH // (rows * columns))
        for start in range(0, len(indices), step):
            batch = indices[start : start + step]
            for index, candidates in zip(batch, detect(np.stack([padded[i] for i in batch])), strict=True):
                height, width = photos[index].shape[:2]
                inside = candidates.at((candidates.xyxy / (width, height, width, height)).clip(0, 1))
                found[index] = suppress(inside[(inside.sizes > 0).all(1)])
    return [found[index] for index in range(len(photos))]
