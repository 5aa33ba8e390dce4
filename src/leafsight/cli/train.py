"""`leafsight train`: Hydra's command line, checked first. Torch is imported only when a job starts."""

import os
import sys
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from leafsight.cli.failures import plain_failures, show
from leafsight.cli.overrides import CONFIGS, check, quoted, settings_from
from leafsight.core.errors import InputError, LeafsightError
from leafsight.core.settings import Settings


def _check_files(jobs: list[Settings], overrides: list[str]) -> None:
    from leafsight.cli.job import check_outputs, check_sweep

    given = [each.partition("=")[2] for each in overrides if each.startswith(("hydra.run.dir=", "hydra.sweep.dir="))]
    for job in jobs:
        check_outputs(job, Path(given[-1].strip("'\"") if given else "outputs"))
    if len(jobs) > 1:
        check_sweep(jobs)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub is asked for weights, and told nothing.
    arguments = [quoted(argument) for argument in sys.argv[1:]]
    parser = get_args_parser()
    # Hydra wants the overrides in one run, and users put -m and --cfg anywhere.
    flags = parser.parse_intermixed_args(arguments)
    sys.argv[1:] = [argument for argument in arguments if argument not in flags.overrides] + flags.overrides
    if not (flags.hydra_help or flags.info or flags.shell_completion):
        with plain_failures():
            jobs = check(flags.overrides, flags.multirun, flags.config_dir)
            if not (flags.help or flags.cfg):
                _check_files(jobs, flags.overrides)
    failed = []

    @hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        from leafsight.cli.job import run_job

        with plain_failures():
            try:
                run_job(settings_from(config), Path(HydraConfig.get().runtime.output_dir))
            except InputError:
                raise
            except LeafsightError as error:  # One diverged training doesn't end a sweep.
                show(error)
                failed.append(error)

    job()
    sys.exit(1 if failed else 0)
