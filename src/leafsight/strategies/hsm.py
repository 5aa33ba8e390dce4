"""baseline → mine → hsm"""

from leafsight.strategies.candidates import Outcome, judge
from leafsight.strategies.run import Run


def hsm(run: Run) -> Outcome:
    run.require_healthy()
    baseline = judge(run, "baseline", run.train("baseline"))
    hard = run.mine("mine", baseline.folder)
    return Outcome([baseline, judge(run, "hsm", run.train("hsm", hard))])
