"""One job: read the data, follow the strategy, publish the best model and report."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from hydra.errors import HydraException
from hydra.utils import instantiate

from leafsight.cli.allocator import keep_freed_memory
from leafsight.core.console import console
from leafsight.core.errors import InputError, LeafsightError
from leafsight.core.files import write_json
from leafsight.core.settings import Settings
from leafsight.data.dataset import Dataset, load_dataset, manifest_for
from leafsight.data.demo import write_demo
from leafsight.data.preparation import Preparation
from leafsight.pipeline.cache import StageCache
from leafsight.pipeline.publish import check_destination, check_replaceable


def check_outputs(job: Settings, run_folder: Path) -> None:
    """Before Hydra makes the run's folder: nothing may be written among a dataset's photos."""
    if job.data.path:
        for key, folder in (("hydra.run.dir", run_folder), ("cache_dir", _cache(job).root)):
            check_outside_dataset(Path(job.data.path).expanduser(), folder, key)


def check_outside_dataset(data: Path, folder: Path, key: str) -> None:
    for source in (source for role in manifest_for(data).sources.values() for source in role):
        if folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} would be written among the photos in {source}. Set {key} elsewhere.")


def check_sweep(jobs: Sequence[Settings]) -> None:
    """A job checks its own data and parts as it starts, which for the last of a sweep would be hours from now."""
    for settings in {(job.data.path, Preparation.of(job.data)): job for job in jobs if job.data.path}.values():
        _dataset(settings, _cache(settings))

    from leafsight.strategies.run import check_parts

    for settings in jobs:
        check_parts(settings)


def _cache(settings: Settings) -> StageCache:
    return StageCache(Path(settings.cache_dir).expanduser().absolute())


def _dataset(settings: Settings, cache: StageCache) -> Dataset:
    path = settings.data.path
    source = Path(path).expanduser() if path else cache.run("demo data", write_demo, settings.data.demo_photos)
    return load_dataset(source, cache.root / "photos.sqlite", Preparation.of(settings.data))


def run_job(settings: Settings, out: Path) -> None:
    for name in ("model", "passed"):
        check_destination(out / name)
    for bundle in (out / "export").glob("*") if settings.export.formats else ():
        if bundle.name.startswith(settings.export.formats):
            check_replaceable(bundle)
    cache = _cache(settings)
    data = _dataset(settings, cache)
    for note in data.notes:
        console.print(f"Note: {note}", style="yellow")

    # Only now, so that a fault in the data is reported without waiting for torch.
    from leafsight.report.page import write_page
    from leafsight.report.table import print_run
    from leafsight.strategies.exporting import export_all
    from leafsight.strategies.publishing import publish_exports, publish_models
    from leafsight.strategies.run import Run
    from leafsight.strategies.summary import summarise

    keep_freed_memory()
    run = Run(settings, data, cache)
    try:
        strategy = instantiate(settings.strategy, _partial_=True, _convert_="all", _recursive_=False)
    except HydraException as error:
        raise InputError(f"strategy: {str(error).splitlines()[0]}") from None
    outcome = strategy(run)
    failures = publish_models(run, outcome, out)
    exports = export_all(run, outcome.chosen)
    failures += publish_exports(run, exports, out)
    summary, gallery = summarise(run, outcome, exports)
    summary["failures"] = failures
    summary["stages"] = [asdict(record) for record in cache.records]
    write_json(out / "summary.json", summary)
    write_page(summary, gallery, out / "report.html")
    print_run(summary, out)
    if failures:
        raise LeafsightError(" ".join(failures))
