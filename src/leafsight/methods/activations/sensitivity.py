"""Sharing out a budget of bits, so that rounding adds the least variance to the gradient."""

import heapq
import math
import statistics
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from leafsight.methods.activations.codec import WIDTHS, Layout, Quantised

_STEPS_BETWEEN_MEASUREMENTS = 10
_MEMORY = 0.7  # The weight of earlier measurements.
_SAMPLE = 2**19  # Values of a gradient that are read.
_WIDER = dict(pairwise(WIDTHS))


class BitBudget:
    """Tensors are known by the order in which a step stores them. Until one is measured, all get the average."""

    def __init__(self, average: float) -> None:
        self.average = average
        self.bits: list[int] = []
        self.sensitivities: dict[int, float] = {}
        self._steps = 0
        self._sizes: list[int] = []
        self._measured: dict[int, Tensor] = {}

    def start_step(self) -> None:
        if self._measured:
            self._share()
        self._steps += 1
        self._sizes, self._measured = [], {}

    def next_bits(self) -> int:
        index = len(self._sizes)
        return self.bits[index] if index < len(self.bits) else max(bits for bits in WIDTHS if bits <= self.average)

    def watch(self, tensor: Tensor, stored: Quantised) -> None:
        measuring = (self._steps - 1) % _STEPS_BETWEEN_MEASUREMENTS == 0
        if measuring and tensor.requires_grad and Layout.of(tensor) == stored.layout:
            ranges = stored.step.view(-1, stored.layout.columns).square().mean(0) * (2**stored.bits - 1) ** 2
            tensor.register_hook(partial(self._measure, len(self._sizes), stored.layout, ranges))
        self._sizes.append(stored.layout.shape.numel())

    def _measure(self, index: int, layout: Layout, squared_ranges: Tensor, gradient: Tensor | None) -> None:
        """ActNN's range² × gradient², times the channels: each is a row of weights that the noise reaches."""
        if gradient is not None:
            stride = gradient.numel() // _SAMPLE | 1
            sample = gradient.detach().movedim(layout.innermost, -1).reshape(-1, layout.columns)[::stride].float()
            self._measured[index] = (sample.square().sum(0) * squared_ranges).sum() * stride * layout.columns

    def _share(self) -> None:
        measured = torch.stack(list(self._measured.values())).tolist()
        total = sum(measured)  # Dividing by it cancels a loss scale.
        if not 0 < total < math.inf:
            return
        for index, value in zip(self._measured, measured, strict=True):
            earlier = self.sensitivities.get(index, value / total)
            self.sensitivities[index] = _MEMORY * earlier + (1 - _MEMORY) * value / total
        typical = statistics.median(self.sensitivities.values())  # For photos and frozen layers' outputs.
        sensitivities = [self.sensitivities.get(index, typical) for index in range(len(self._sizes))]
        self.bits = share_bits(sensitivities, self._sizes, self.average)


def share_bits(sensitivities: Sequence[float], sizes: Sequence[int], average: float) -> list[int]:
    """Widths with at most this average. Each next bit goes where it takes away most variance for its room."""

    def offer(index: int) -> tuple[float, int]:
        now, wider = bits[index], _WIDER[bits[index]]
        gain = sensitivities[index] * ((2**now - 1) ** -2 - (2**wider - 1) ** -2)
        return -gain / ((wider - now) * sizes[index]), index

    bits = [WIDTHS[0]] * len(sizes)
    spare = (average - WIDTHS[0]) * sum(sizes)
    offers = sorted(map(offer, range(len(sizes))))
    while offers:
        _, index = heapq.heappop(offers)
        room = (_WIDER[bits[index]] - bits[index]) * sizes[index]
        if room <= spare:
            spare -= room
            bits[index] = _WIDER[bits[index]]
            if bits[index] in _WIDER:
                heapq.heappush(offers, offer(index))
    return bits
