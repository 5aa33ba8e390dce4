"""Running a stage. On several devices only the stage is launched, never the script, so a sweep stays one sweep."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from leafsight.core.errors import LeafsightError
from leafsight.pipeline.cache import Task
from leafsight.pipeline.plan import Machine
from leafsight.runtime.engines import cores
from leafsight.stages.workspace import SHARED_STAGES
from leafsight.tracking.tracker import Tracker

TASK, ERROR, MEETING = "task.pickle", "error.txt", "meeting"


@dataclass(frozen=True)
class Launcher:
    machine: Machine
    tracker: Tracker

    def __call__(self, task: Task) -> None:
        if self.machine.ranks == 1 or task.stage not in SHARED_STAGES:
            with self.tracker.stage(task):
                task.run()
            return
        # In the stage's folder, which every node sees. It is made anew, and for this user alone.
        with TemporaryDirectory(dir=task.out) as scratch, ExitStack() as stack:
            Path(scratch, TASK).write_bytes(pickle.dumps((self, task)))
            ranks = [
                stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, env=environment))
                for command, environment in self._commands([sys.executable, "-m", "leafsight.launching.rank", scratch])
            ]
            try:
                while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                    time.sleep(0.05)
            finally:
                for rank in ranks:  # A rank ends when its input does, which also happens if this process is killed.
                    assert rank.stdin
                    rank.stdin.close()
            if any(codes):
                error = Path(scratch, ERROR)
                cause = (
                    error.read_text("utf-8")
                    if error.exists()
                    else f"A rank ended with code {next(filter(None, codes))}."
                )
                raise LeafsightError(f"{task.name}: {cause}")

    def _commands(self, program: list[str]) -> list[tuple[list[str], dict[str, str]]]:
        devices, nodes = self.machine.devices, self.machine.nodes
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}  # For the user's own parts.
        if nodes > 1:
            shape = [f"--nodes={nodes}", f"--ntasks={self.machine.ranks}", f"--ntasks-per-node={devices}"]
            return [(["srun", "--overlap", "--kill-on-bad-exit", "--input=all", *shape, *program], environment)]
        environment |= {"OMP_NUM_THREADS": str(max(1, cores() // devices))}
        if sys.platform == "linux":
            environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}  # One node listens to no other.
        return [([*program, str(rank)], environment) for rank in range(devices)]
