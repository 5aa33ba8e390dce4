"""The detector on the boxed photos alone."""

from leafsight.strategies.candidates import Outcome, judge
from leafsight.strategies.run import Run


def baseline(run: Run) -> Outcome:
    return Outcome([judge(run, "baseline", run.train("baseline"))])
