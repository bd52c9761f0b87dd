"""A bundle that was trained from samples takes only cycles that are made in the same way."""

from collections.abc import Mapping
from dataclasses import replace

from rulwatch_models.bundles.manifest import AnyManifest
from rulwatch_models.cycles.samples import Rule, Sampling
from rulwatch_models.errors import DataError


def sampling_for(
    manifest: AnyManifest, sampling: Sampling | None, columns: Mapping[str, str]
) -> Sampling | None:
    """The user's sampling, with the bundle's rules. Raise DataError if the two disagree."""
    if not (sampling and (trained := manifest.sampling)):
        return sampling
    if sampling.step_text != trained.step:
        raise DataError(
            f"the bundle {manifest.name} counts cycles of {trained.step}, not of"
            f" {sampling.step_text}; make the cycle step {trained.step}, or train another bundle"
        )
    names = manifest.channels.names
    expected = [trained.rules.get(name, Rule.MEAN) for name in names]
    if sampling.rules and sampling.rules_for(manifest.channels, columns) != expected:
        rules = ", ".join(f"{name}={rule}" for name, rule in trained.rules.items()) or "means alone"
        raise DataError(
            f"the bundle {manifest.name} was trained with {rules}; leave the cycle rules out, and"
            " those apply"
        )
    return sampling if sampling.rules else replace(sampling, rules=trained.rules)
