"""One rank of a stage: python -m leafsight.launching.rank FOLDER [RANK]"""

import os
import pickle
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import torch

from leafsight.core.allocator import keep_freed_memory
from leafsight.core.console import console
from leafsight.core.errors import LeafsightError
from leafsight.launching.launcher import ERROR, MEETING, TASK


def _end_with_the_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(scratch: Path, rank: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle.
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    keep_freed_memory()
    launcher, task = pickle.loads((scratch / TASK).read_bytes())
    machine = launcher.machine
    node, device = divmod(rank, machine.devices)
    os.environ |= {"NODE_RANK": str(node), "LOCAL_RANK": str(device)}
    if machine.device == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if machine.device == "cuda" else "gloo"
    console.quiet = rank > 0
    with ExitStack() as stack:
        if rank == 0:
            stack.enter_context(task.writer_lock())
            stack.enter_context(launcher.tracker.stage(task))
        torch.distributed.init_process_group(
            backend, f"file://{scratch / MEETING}", rank=rank, world_size=machine.ranks
        )
        try:
            task.run()
        except (LeafsightError, OSError) as error:
            (scratch / ERROR).write_text(str(error), "utf-8", "backslashreplace")
            sys.exit(1)
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2] if sys.argv[2:] else os.environ["SLURM_PROCID"]))
