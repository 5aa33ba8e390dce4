"""The stage cache. A stage's folder is named by all that the stage can read: its arguments and the code."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Concatenate, ParamSpec

from filelock import FileLock

from leafsight.core.console import console
from leafsight.pipeline.fingerprint import code_fingerprint, fingerprint

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class StageRecord:
    name: str
    cached: bool
    seconds: float
    folder: str


@dataclass
class StageCache:
    root: Path
    records: list[StageRecord] = field(default_factory=list)

    def run(
        self,
        name: str,
        stage: Callable[Concatenate[Path, Arguments], None],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Path:
        """Returns the stage's folder. `name` is for people: equal work under two names is done once."""
        started = time.perf_counter()
        folder = self.root / f"{stage.__name__}-{fingerprint([code_fingerprint(), args, kwargs])}"
        locks = self.root / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / folder.name):
            if not (cached := folder.exists()):
                attempt = folder.with_suffix(".attempt")
                shutil.rmtree(attempt, ignore_errors=True)  # Left by a run that died.
                attempt.mkdir()
                stage(attempt, *args, **kwargs)
                attempt.rename(folder)
        seconds = time.perf_counter() - started
        if not any((record.name, record.folder) == (name, folder.name) for record in self.records):
            self.records.append(StageRecord(name, cached, round(seconds, 2), folder.name))
            console.print(f"{name}: {'cached' if cached else f'{seconds:.0f} s'}", style="dim")
        return folder
