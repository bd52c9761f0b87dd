"""How engines are judged: the bundle and the thresholds. SIGHUP replaces it whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.messages import CycleMessage
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.steps import any_counted
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.cycles.columns import CYCLE, IGNORE, ROLES, match_channel
from rulwatch_models.cycles.samples import TICKS, Rule, Sampling
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.low_rul import LowRulRule

_ROLES = {*ROLES, *CycleMessage.model_fields, "fleet", "tag", "value", "quality"}
# Seconds without a sample before a step closes. An hour meter may move only once an hour.
SHORT_WAIT, COUNTER_WAIT = 60, 2 * 3600


@dataclass(frozen=True)
class Policy:
    settings: Settings
    label: str
    manifest: Manifest
    predictor: Predictor
    default_rule: LowRulRule
    fleet_rules: dict[str, LowRulRule]
    sampling: Sampling | None = None  # if messages are samples

    @classmethod
    def load(cls, settings: Settings) -> Self:
        bundle = load_bundle(settings.bundle)
        manifest = bundle.manifest
        default = LowRulRule(
            settings.threshold or manifest.threshold, settings.critical or manifest.critical
        )
        fleet_rules = {
            fleet: LowRulRule(own.threshold or default.threshold, own.critical or default.critical)
            for fleet, own in settings.thresholds.items()
        }
        highest = max(rule.threshold for rule in (default, *fleet_rules.values()))
        if highest > manifest.cap:
            raise SettingsError(
                f"a threshold of {highest:g} would alert on every engine, because "
                f"{bundle.label} predicts at most {manifest.cap:g} cycles; lower it"
            )
        for name, target in settings.columns.items():
            if target not in _ROLES and not match_channel(target, manifest.channels, {}):
                raise SettingsError(
                    f"columns maps {name!r} to {target!r}, which is no channel of {bundle.label}; "
                    "`rulwatch bundle show` lists them"
                )
        predictor = Predictor(
            bundle, confidence=settings.confidence, device=settings.device, passes=settings.passes
        )
        sampling = _sampling(settings, manifest)
        return cls(settings, bundle.label, manifest, predictor, default, fleet_rules, sampling)

    def rule(self, fleet: str) -> LowRulRule:
        return self.fleet_rules.get(fleet, self.default_rule)

    @cached_property
    def rules(self) -> list[Rule]:
        """For each channel, how the samples of a step become one reading."""
        if not self.sampling:
            return [Rule.MEAN] * len(self.manifest.channels.names)
        return self.sampling.rules_for(self.manifest.channels, self.settings.columns)

    @cached_property
    def wait(self) -> float:
        """Seconds after which a step closes, if no later one begins."""
        if self.settings.cycle_wait:
            return Sampling.parse("", self.settings.cycle_wait).step / TICKS
        is_meter = self.sampling and not self.sampling.by_clock and self.sampling.source != CYCLE
        return COUNTER_WAIT if is_meter else SHORT_WAIT

    @cached_property
    def absent_sensors(self) -> frozenset[str]:
        """Those that the site says it does not send: `columns` ignores them, and has no other."""
        columns, channels = self.settings.columns, self.manifest.channels
        ignored = {match_channel(old, channels, {}) for old in columns if columns[old] == IGNORE}
        mapped = {match_channel(new, channels, {}) for new in columns.values()}
        return frozenset(self.manifest.used.sensors) & (ignored - mapped)

    def check_intended(self, store: Store) -> None:
        """A forgotten --bundle must not hand a store's engines to the default one."""
        self.check_step(store)
        stored = store.recall("policy")
        name = stored["bundle"].rpartition("@")[0] if stored else self.manifest.name
        if name != self.manifest.name and "bundle" not in self.settings.model_fields_set:
            raise SettingsError(
                f"the store in {self.settings.state} was last run with the bundle "
                f"{stored['bundle']}; say which to use with --bundle or --config"
            )

    def check_step(self, store: Store) -> None:
        """A life cannot go on in cycles of another length."""
        step = store.recall("step")
        if step and step != (self.sampling and self.sampling.step_text) and any_counted(store):
            raise SettingsError(
                f"the engines in {self.settings.state} count cycles of {step}; set cycle_from, and"
                f' cycle_step = "{step}", or give another `state` and import their past into it'
            )

    def summary(self) -> dict[str, Any]:
        """What the store keeps as `policy`. When it changes, every engine is judged again."""
        return {
            "bundle": self.label,
            "cap": self.manifest.cap,
            "sensors": list(self.manifest.used.sensors),
            "confidence": self.settings.confidence,
            **vars(self.default_rule),
            "fleets": {fleet: vars(rule) for fleet, rule in self.fleet_rules.items()},
            **({"absent": sorted(self.absent_sensors)} if self.absent_sensors else {}),
        }


def _sampling(settings: Settings, manifest: Manifest) -> Sampling | None:
    if not settings.cycle_from:
        return None
    step = settings.cycle_step or (manifest.sampling and manifest.sampling.step)
    if not step:
        raise SettingsError(
            'cycle_from is set, so set cycle_step too: a length such as "1h" or "1d", or a number'
            " for a counter"
        )
    sampling = Sampling.parse(settings.cycle_from, step, settings.cycle_rules)
    sampling.rules_for(manifest.channels, settings.columns)  # refuses a rule for no channel
    return sampling_for(manifest, sampling, settings.columns)
