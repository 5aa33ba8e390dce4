"""A healthy-or-not classifier, and behind it the baseline."""

from leafsight.stages.fitting import MODEL
from leafsight.stages.gate import gate
from leafsight.strategies.candidates import Outcome, judge
from leafsight.strategies.classifier import fit_classifier
from leafsight.strategies.run import Run


def two_stage(run: Run) -> Outcome:
    run.require_healthy()
    baseline = judge(run, "baseline", run.train("baseline"))
    first = fit_classifier(run, "gate", run.settings.classifier, binary=True)
    joined = run.cache.run("two_stage", gate, first, baseline.folder) / MODEL
    return Outcome([baseline, judge(run, "two_stage", joined)])
