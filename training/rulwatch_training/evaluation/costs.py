"""What a way of replacing engines would have cost, over the cycles in which they were watched."""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats

NEVER = np.inf  # as the age at which an engine is replaced


@dataclass(frozen=True)
class Costs:
    """A planned replacement costs 1, and happens `lead` cycles after the alert."""

    lead: float
    failure: float
    lead_assumed: bool = False  # the user gave none


@dataclass(frozen=True)
class Watch:
    """The stretch of each engine's life that was seen, in ages. Each array is (engines,)."""

    start: Floats
    end: Floats
    fails: Bools  # at `end`; if not, nothing is known to happen there
    counts: Bools  # false for one that came into view too late for any plan to save it

    def cost(self, replaced: Floats, failure: float) -> float:
        """The cost for each cycle of service, if engines are `replaced` at these ages or NEVER.

        A survivor that is left alone costs nothing, and one that is replaced costs 1.
        """
        spent = np.where(replaced == NEVER, failure * self.fails, 1)[self.counts].sum()
        service = self._service(replaced)
        return float(spent / service) if service else np.inf

    def unused(self, replaced: Floats) -> float:
        """The share of the watched cycles that replacement would have cut off."""
        return round(1 - self._service(replaced) / max(self._service(self.end), 1), 4)

    def replaced_at(self, age: float) -> Floats:
        """Replace all that reach `age`. One that is older when first seen goes at once."""
        return np.where(age < self.end, age, NEVER)

    def best_fixed_age(self, failure: float) -> float:
        """The cheapest in hindsight, which is just before one of the failures, or NEVER."""
        ages = [NEVER, *(np.unique(self.end[self.fails]) - 1).tolist()]
        return float(min(ages, key=lambda age: self.cost(self.replaced_at(age), failure)))

    def _service(self, replaced: Floats) -> float:
        return float((np.clip(replaced, self.start, self.end) - self.start)[self.counts].sum())
