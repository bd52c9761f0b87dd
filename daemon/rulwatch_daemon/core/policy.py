"""How engines are judged: the bundle and the thresholds. SIGHUP replaces it whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.messages import CycleMessage
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Manifest
from rulwatch_models.cycles.columns import IGNORE, ROLES, match_channel
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.low_rul import LowRulRule

_ROLES = {*ROLES, *CycleMessage.model_fields}


@dataclass(frozen=True)
class Policy:
    settings: Settings
    label: str
    manifest: Manifest
    predictor: Predictor
    default_rule: LowRulRule
    fleet_rules: dict[str, LowRulRule]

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
        return cls(settings, bundle.label, manifest, predictor, default, fleet_rules)

    def rule(self, fleet: str) -> LowRulRule:
        return self.fleet_rules.get(fleet, self.default_rule)

    @cached_property
    def absent_sensors(self) -> frozenset[str]:
        """Those that the site says it does not send: `columns` ignores them, and has no other."""
        columns, channels = self.settings.columns, self.manifest.channels
        ignored = {match_channel(old, channels, {}) for old in columns if columns[old] == IGNORE}
        mapped = {match_channel(new, channels, {}) for new in columns.values()}
        return frozenset(self.manifest.used.sensors) & (ignored - mapped)

    def check_intended(self, store: Store) -> None:
        """A forgotten --bundle must not hand a store's engines to the default one."""
        stored = store.recall("policy")
        name = stored["bundle"].rpartition("@")[0] if stored else self.manifest.name
        if name != self.manifest.name and "bundle" not in self.settings.model_fields_set:
            raise SettingsError(
                f"the store in {self.settings.state} was last run with the bundle "
                f"{stored['bundle']}; say which to use with --bundle or --config"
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
