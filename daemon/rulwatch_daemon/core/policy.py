"""How engines are judged: the bundle, if there is one, and the thresholds. SIGHUP replaces it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rulwatch_daemon.channels import AnyChannels, BundleChannels, ChannelSet
from rulwatch_daemon.cycle import stack
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.messages import CycleMessage
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.steps import any_counted
from rulwatch_models.bundles.bundle import NO_BUNDLE, Bundle, WatchBundle, load_any_bundle
from rulwatch_models.bundles.manifest import AnyManifest, Manifest
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.cycles.admission import UNKNOWN_LIVES, Lives
from rulwatch_models.cycles.columns import CYCLE, IGNORE, ROLES, match_channel
from rulwatch_models.cycles.samples import TICKS, Sampling
from rulwatch_models.features.screening import Refusal, screen
from rulwatch_models.inference.predictor import Predictor
from rulwatch_models.low_rul import LowRulRule
from rulwatch_models.watching.watcher import Watcher

# What `columns` can map a field to, besides a channel.
FIELD_ROLES = frozenset({*ROLES, *CycleMessage.model_fields, "fleet", "tag", "value", "quality"})
# Seconds without a sample before a step closes. An hour meter may move only once an hour.
SHORT_WAIT, COUNTER_WAIT = 60, 2 * 3600


@dataclass(frozen=True, kw_only=True)
class Policy:
    """All that taking, storing and correcting cycles needs. By itself it is `bundle = "none"`.

    Each kind of bundle is a subclass, and has its judge in `judges.py`.
    """

    settings: Settings
    label: str
    channels: ChannelSet
    lives: Lives  # how long they are, which says when a cycle's number is wild
    sampling: Sampling | None  # if messages are samples
    trained_step: str | None = None  # of the samples that the bundle was trained on
    cap: int | None = None  # the highest RUL, if any is predicted
    device: str = "cpu"

    @staticmethod
    def load(settings: Settings) -> "Policy":
        if settings.bundle != NO_BUNDLE:
            bundle = load_any_bundle(settings.bundle)
            if isinstance(bundle, WatchBundle):
                return WatchPolicy.of(bundle, settings)
            return RulPolicy.of(bundle, settings)
        return Policy(
            settings=settings,
            label=NO_BUNDLE,
            channels=AnyChannels(settings.columns),
            lives=UNKNOWN_LIVES,
            sampling=_sampling(settings, None),
        )

    def screen(self, readings: Sequence[bytes]) -> dict[int, Refusal]:
        """By index, the cycles that cannot be judged."""
        return {}

    def describe(self) -> str:
        return f"{self.label}, so cycles are recorded and nothing is predicted"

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
        columns, channels = self.settings.columns, self.channels.known
        ignored = {match_channel(old, channels, {}) for old in columns if columns[old] == IGNORE}
        mapped = {match_channel(new, channels, {}) for new in columns.values()}
        return frozenset(self.channels.used.sensors) & (ignored - mapped)

    def check_intended(self, store: Store) -> None:
        """A forgotten --bundle must not hand a store's engines to the default one."""
        self.check_step(store)
        stored = store.recall("policy")
        is_other = stored and _name(stored["bundle"]) != _name(self.label)
        if is_other and "bundle" not in self.settings.model_fields_set:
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
            "cap": self.cap,
            "sensors": list(self.channels.used.sensors),
            **dict.fromkeys(("confidence", "threshold", "critical")),
            "fleets": {},
            **({"absent": sorted(self.absent_sensors)} if self.absent_sensors else {}),
            # The map says what the names of recorded readings mean.
            **({"columns": self.settings.columns} if self.settings.columns else {}),
        }


@dataclass(frozen=True, kw_only=True)
class BundlePolicy(Policy):
    """What both kinds of bundle have."""

    manifest: AnyManifest

    def screen(self, readings: Sequence[bytes]) -> dict[int, Refusal]:
        return screen(self.manifest, stack(readings, len(self.manifest.channels.names)))


@dataclass(frozen=True, kw_only=True)
class WatchPolicy(BundlePolicy):
    """A bundle that only watches for anomalies."""

    watcher: Watcher

    @classmethod
    def of(cls, bundle: WatchBundle, settings: Settings) -> "WatchPolicy":
        shared = _of_any_bundle(bundle.label, bundle.manifest, settings)
        return cls(**shared, watcher=Watcher(bundle))

    def describe(self) -> str:
        return f"{self.label}, which watches for anomalies and predicts no RUL"


@dataclass(frozen=True, kw_only=True)
class RulPolicy(BundlePolicy):
    """A bundle that predicts RUL, and the thresholds for `low_rul`."""

    manifest: Manifest
    predictor: Predictor
    default_rule: LowRulRule
    fleet_rules: dict[str, LowRulRule]

    @classmethod
    def of(cls, bundle: Bundle, settings: Settings) -> "RulPolicy":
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
        shared = _of_any_bundle(bundle.label, manifest, settings)
        predictor = Predictor(
            bundle, confidence=settings.confidence, device=settings.device, passes=settings.passes
        )
        return cls(
            **shared,
            cap=manifest.cap,
            device=predictor.device,
            predictor=predictor,
            default_rule=default,
            fleet_rules=fleet_rules,
        )

    def rule(self, fleet: str) -> LowRulRule:
        return self.fleet_rules.get(fleet, self.default_rule)

    def describe(self) -> str:
        rule = self.default_rule
        return (
            f"{self.label} on {self.device}, "
            f"warning below {rule.threshold:g} cycles and critical below {rule.critical:g}"
        )

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            "confidence": self.settings.confidence,
            **vars(self.default_rule),
            "fleets": {fleet: vars(rule) for fleet, rule in self.fleet_rules.items()},
        }


def _of_any_bundle(label: str, manifest: AnyManifest, settings: Settings) -> dict[str, Any]:
    """The fields of `BundlePolicy`, once the settings are seen to fit it."""
    for name, target in settings.columns.items():
        if target not in FIELD_ROLES and not match_channel(target, manifest.channels, {}):
            raise SettingsError(
                f"columns maps {name!r} to {target!r}, which is no channel of {label}; "
                "`rulwatch bundle show` lists them"
            )
    step = manifest.sampling.step if manifest.sampling else None
    if sampling := _sampling(settings, step):
        sampling.rules_for(manifest.channels, settings.columns)  # refuses a rule for no channel
    return {
        "settings": settings,
        "label": label,
        "channels": BundleChannels(manifest.channels, manifest.used, settings.columns),
        "manifest": manifest,
        "lives": manifest,
        "sampling": sampling_for(manifest, sampling, settings.columns),
        "trained_step": step,
    }


def _sampling(settings: Settings, trained_step: str | None) -> Sampling | None:
    if not settings.cycle_from:
        return None
    if not (step := settings.cycle_step or trained_step):
        raise SettingsError(
            'cycle_from is set, so set cycle_step too: a length such as "1h" or "1d", or a number'
            " for a counter"
        )
    return Sampling.parse(settings.cycle_from, step, settings.cycle_rules)


def _name(label: str) -> str:
    """A bundle's label without its hash."""
    return label.rpartition("@")[0] or label
