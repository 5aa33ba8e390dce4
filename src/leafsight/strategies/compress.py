"""teacher → sparsify → (prune → distill) × steps"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from leafsight.core.errors import InputError
from leafsight.deploy.timing import Timing
from leafsight.runtime.card import Card
from leafsight.stages.fitting import MODEL
from leafsight.stages.prune import Goal, prune
from leafsight.stages.workspace import Part
from leafsight.strategies.auto import auto
from leafsight.strategies.candidates import Candidate, Outcome, judge
from leafsight.strategies.gating import assess
from leafsight.strategies.run import Run
from leafsight.strategies.schooling import School
from leafsight.strategies.teachers import given_teacher

_SPARSITY = "leafsight.callbacks.sparsity.BatchNormSparsity"


def compress(run: Run) -> Outcome:
    settings, steps = run.settings, run.settings.pruning.steps
    criterion = Part.checked("pruning.criterion", settings.pruning.criterion)
    _check_levels(run)
    teacher = _teacher(run)
    scales = settings.distill.scales or teacher.card.scales
    timing = _timing(run, scales)
    goal = _goal(run, timing)
    school, model, models = School(run, teacher.folder), teacher.folder, [teacher]

    def keep(name: str, folder: Path) -> Path:
        models.append(judge(run, name, folder, fitted=True, scales=scales))
        return folder

    if settings.student:
        model = keep(settings.student.name, school.start("start the student", settings.student))
    if settings.sparsity.rate:
        sparsity = Part.checked("sparsity", {"_target_": _SPARSITY, "rate": settings.sparsity.rate})
        sparse = school.imitate("sparsify", model, settings.sparsity, sparsity, settings.sparsity.scale_lr)
        model = keep("sparse", sparse)
    photos = run.data.train + school.healthy
    for step in range(1, steps + 1):
        number = f" {step}" if steps > 1 else ""
        arguments = (settings.pruning, criterion, replace(goal, steps_left=steps - step + 1), photos, settings.augment)
        pruned = run.cache.run(f"prune{number}", prune, run.work(), model, *arguments, settings.seed) / MODEL
        distilled = school.distil(f"distill{number}", keep(f"pruned{number}", pruned), steps)
        model = keep("student" if step == steps else f"distilled{number}", distilled)
    because = "it is pruned, and distilled from the teacher"
    return Outcome(models, models[-1], because, compression=assess(run, models, timing))


def _check_levels(run: Run) -> None:
    student = run.settings.student
    given = Card.read(given_teacher(run)).architecture["levels"] if run.settings.teacher else None
    if student and student.levels != (levels := given or run.detector_settings().architecture["levels"]):
        raise InputError(
            f"The student has {student.levels} levels and its teacher {levels}. Set student.levels={levels}."
        )


def _teacher(run: Run) -> Candidate:
    if run.settings.teacher is None:
        run.detector_settings()  # auto would take a classifier too.
        return replace(auto(run).chosen, name="teacher")
    folder = given_teacher(run)
    card = Card.read(folder)
    # On select it is scored out of fold, as its students are.
    return replace(judge(run, "teacher", folder, bool(card.rule.fitted), card.scales), card=card)


def _timing(run: Run, scales: tuple[float, ...]) -> Timing:
    export = run.settings.export
    width, height = np.median([(photo.width, photo.height) for photo in run.data.select], 0).astype(int).tolist()
    return Timing((*export.formats, "ncnn")[0], export.int8, (width, height), scales)


def _goal(run: Run, timing: Timing) -> Goal:
    pruning, budget = run.settings.pruning, run.settings.budget
    if pruning.ratio is not None:
        return Goal(1 - (1 - pruning.ratio) ** (1 / pruning.steps), None, None, None, 1)
    return Goal(None, run.settings.size_limit_mb, budget.latency_ms, timing if budget.latency_ms else None, 1)
