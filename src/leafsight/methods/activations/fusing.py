"""One definition of a kernel, which runs as C++ on a CPU, as Triton on CUDA, and as it stands without a compiler."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config

from leafsight.core.console import console

_OPTIONS: dict[str, Any] = {"compile_threads": 1, "size_asserts": False, "assert_indirect_indexing": False}


class Kernel:
    """A function of tensors that need no gradient. Sizes are left open, so a few compilations serve any network."""

    failed_on: ClassVar[set[str]] = set()  # Device types.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # It misses CUDA on a CPU.
        return torch.compile(self.function, dynamic=True, options=_OPTIONS)

    def __call__(self, first: Tensor, *others: Any, fused: bool) -> Any:
        device = first.device.type
        if not fused or device not in ("cpu", "cuda") or device in self.failed_on:
            return self.function(first, *others)
        # Or sizes that happen to be equal in the first call would be taken as always equal.
        shape_config.use_duck_shape = False
        try:
            with torch.no_grad(), torch._C._DisableAutocast():  # Each state of these would be compiled anew.
                return self.compiled(first, *others)
        except torch._dynamo.exc.TorchDynamoException as error:
            self.failed_on.add(device)
            cause = str(error).strip().partition("\n")[0]
            console.print(f"Note: actnn can't compile its kernels, so steps are slower ({cause}).", style="yellow")
            return self.function(first, *others)
