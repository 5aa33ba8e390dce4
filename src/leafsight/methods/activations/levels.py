"""ActNN's levels, from the lightest to the tightest."""

from dataclasses import dataclass, replace

SHARED_BITS = 3.6  # About one value in three is stored, so this is near one bit for each that autograd saves.


@dataclass(frozen=True)
class Level:
    bits: float  # A stored value, on average.
    convolutions_only: bool = False  # Whatever no convolution reads stays exact.
    by_sensitivity: bool = False
    swaps: bool = False
    defragments: bool = False


def levels_on(device: str, bits: float = SHARED_BITS) -> dict[str, Level]:
    """`bits` is the average from l3 on. Only CUDA has memory apart from the host's, and an allocator to tune."""
    shared = Level(bits, by_sensitivity=True)
    levels = {"l1": Level(4, convolutions_only=True), "l2": Level(4), "l3": shared}
    if device == "cuda":
        levels |= {"l4": replace(shared, swaps=True), "l5": replace(shared, swaps=True, defragments=True)}
    return levels
