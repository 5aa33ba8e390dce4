"""What a user would write to swap the miner and the selection rule."""

from leafsight.callbacks.mining import Miner
from leafsight.callbacks.selection import HardSampleSelection
from leafsight.methods.mining import HardSample
from leafsight.methods.selection import Selection


class CentreMiner(Miner):
    def mine(self, photo, found, classes):
        return HardSample(photo.digest, classes.diseases[0], 1.0, [[0.25, 0.25, 0.75, 0.75]])


class KeepHalf(HardSampleSelection):
    def select(self, drops):
        return [Selection(self.theta, dict.fromkeys(drops, 0.5))]


class TwoTries(HardSampleSelection):
    def select(self, drops):
        return [Selection(rate, dict.fromkeys(drops, rate)) for rate in (0.0, 1.0)]
