"""Takes engines' states through their cycles. Many engines take each step together."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.features.recovery import has_recovered, note_pauses
from rulwatch_models.features.screening import Standardised
from rulwatch_models.features.sensor_faults import (
    SensorFault,
    fill_in_cycles,
    find_faults,
    note_lasting_faults,
)
from rulwatch_models.features.shifts import review_sensors
from rulwatch_models.features.state import (
    BASELINE,
    BASELINE_SHARE,
    FASTEST,
    LATEST_SHARE,
    ROUGHNESS_SPAN,
    Flag,
    States,
    record_type,
    spans,
)
from rulwatch_models.features.stepping import Stepper
from rulwatch_models.features.summary import summarise

# What an engine forgets when it has recovered.
_WEAR_SO_FAR = (
    *("seen", "gap_age", "longest_gap", "sums", "weights", "roughness"),
    *("conditions", "aside", "shifted", "pause_age"),
)


class StateTracker(Stepper[Manifest]):
    """The one path from readings to states, for training and for every way of predicting."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest, record_type(manifest))
        self._decay = np.concatenate([[1, 1], 1 - 2 / (spans(manifest) + 1)])
        self._latest_decay = 1 - 2 / (max(LATEST_SHARE * manifest.cap, 1) + 1)

    def _step(self, states: States, ages: Ints, cycles: Standardised) -> None:
        """Take one cycle into each of `states`."""
        manifest = self._manifest
        stuck, outlier = find_faults(manifest, states, ages, cycles)
        missing = np.isnan(cycles.sensors)
        faulty = stuck | outlier | missing
        usable = faulty.sum(axis=1) <= manifest.scaling.spare_sensors
        if usable.all():
            self._use(states, ages, cycles, faulty)
        elif usable.any():
            kept = states[usable]
            self._use(kept, ages[usable], cycles[usable], faulty[usable])
            states[usable] = kept
        note_lasting_faults(states, stuck, outlier, missing)

        buffer_start = np.maximum(ages - manifest.window * manifest.pace.step, 0)
        recovered = states["recovered_age"] > 0
        beyond = (ages > manifest.oldest) | (cycles.far & ~faulty & ~states["aside"]).any(axis=1)
        shifted = states["fault"] == SensorFault.SHIFTED.value
        states["age"] = ages
        states["flags"] = (
            Flag.WARMING_UP.value * (states["seen"] < manifest.pace.warm_up)
            + Flag.JOINED_LATE.value * ((states["first_age"] > manifest.pace.step) & ~recovered)
            + Flag.GAP.value * (states["gap_age"] > buffer_start)
            + Flag.MISSING_SENSOR.value * ~cycles.complete
            + Flag.STUCK_SENSOR.value * stuck.any(axis=1)
            + Flag.OUTLIER.value * outlier.any(axis=1)
            + Flag.BEYOND_TRAINING.value * beyond
            + Flag.SHIFTED_SENSOR.value * shifted.any(axis=1)
            + Flag.RECOVERED.value * recovered
        )

    def _use(self, states: States, ages: Ints, cycles: Standardised, faulty: Bools) -> None:
        """Take in cycles that have enough working sensors. `faulty` is (engines, sensors)."""
        manifest = self._manifest
        sensors = fill_in_cycles(manifest, cycles.sensors, faulty, cycles.condition)
        projection = manifest.scaling.wear[cycles.condition]
        wear = (sensors[:, None] @ projection[:, :-1])[:, 0] + projection[:, -1]
        filled_in = faulty.sum(axis=1, keepdims=True) / faulty.shape[1]
        values = np.concatenate([sensors, cycles.settings, wear, filled_in], axis=1)
        note_pauses(manifest, states, ages)
        self._remember(states, ages, values, cycles.condition)
        # Where wear has carried several sensors out of the known range, none can judge the others.
        review_sensors(manifest, states, undecided=cycles.far.sum(axis=1) > 1)

        if (recovered := has_recovered(manifest, states)).any():
            afresh = states[recovered]
            for name in _WEAR_SO_FAR:
                afresh[name] = 0
            afresh["recovered_age"] = ages[recovered]
            self._remember(afresh, ages[recovered], values[recovered], cycles.condition[recovered])
            states[recovered] = afresh
        if manifest.buffer_width:
            sensors = fill_in_cycles(manifest, sensors, states["aside"], cycles.condition)
            self._roll_buffer(states, np.hstack([sensors, cycles.settings]))

    def _remember(self, states: States, ages: Ints, values: Floats, condition: Ints) -> None:
        """Add `values`, (engines, columns), to the averages."""
        manifest, step = self._manifest, self._manifest.pace.step
        channels = len(manifest.used.names)
        new = states["seen"] == 0
        elapsed = np.where(new, step, ages - states["used_age"])
        decay = self._decay ** elapsed[:, None]
        share = np.ones_like(decay)
        share[:, BASELINE] = states["seen"] * step < BASELINE_SHARE * manifest.cap
        sums, weights = states["sums"], states["weights"]
        sums *= decay[..., None]
        sums += share[..., None] * values[:, None]
        weights *= decay
        weights += share

        wear = values[:, channels:-1]
        strayed = np.abs(wear - sums[:, FASTEST, channels:-1] / weights[:, FASTEST, None])
        states["roughness"] = states["roughness"] * decay[:, ROUGHNESS_SPAN, None] + strayed
        kept = (self._latest_decay**elapsed * ~new)[:, None]
        states["latest"] = kept * states["latest"] + (1 - kept) * wear

        missed = elapsed - step
        states["first_age"] = np.where(new, ages, states["first_age"])
        states["gap_age"] = np.where(missed > step / 2, ages, states["gap_age"])
        states["longest_gap"] = np.maximum(states["longest_gap"], missed)
        states["used_age"] = ages
        states["seen"] += 1
        states["conditions"][np.arange(len(states)), condition] += 1

    def _roll_buffer(self, states: States, row: Floats) -> None:
        """A new engine's buffer is filled with its first row."""
        if (encoder := self._manifest.inputs.encoder) is not None:
            row = np.hstack([row, summarise(self._manifest, states)]) @ encoder
        window = states["window"]
        window[:, :-1] = window[:, 1:]
        window[:, -1] = row
        if (new := states["seen"] == 1).any():
            window[new] = row[new, None]
