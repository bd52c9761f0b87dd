"""The scores that training left in a bundle, in words."""

from rulwatch_models.bundles.manifest import AGE_ONLY, FUSED, Manifest, Provenance
from rulwatch_models.features.summary import History

_NOTABLE_AGE_SHARE = 0.1
_VERY_WIDE = 1 / 3  # of the cap, as a mean over whole lives
_FEW_FAILURES = 20

# What the scores and their tables call the predictions that are not one network's.
LABELS = {FUSED: "This bundle", "sensors_only": "Sensors alone", AGE_ONLY: "Age alone"}


def describe_engines(origin: Provenance) -> str:
    fitted, calibrated = len(origin.fitted_on), len(origin.calibrated_on)
    if _is_cross_validated(origin):
        count, uses = calibrated, "each both fits and calibrates"
        if fitted > calibrated:
            uses += f"; {fitted - calibrated:,} more fitted the bundle that was adapted"
    else:
        count, uses = fitted + calibrated, f"{fitted:,} to fit, {calibrated:,} to calibrate"
    if origin.failures is None:
        return uses
    if origin.adapted_from and not _is_cross_validated(origin):
        return f"{origin.failures:,} of the new ones failed; in all {uses}"
    return f"{origin.failures:,} failed and {count - origin.failures:,} censored; {uses}"


def describe_scores(manifest: Manifest) -> dict[str, str]:
    """A heading, and under it a line for the bundle, for age alone and for any other scored."""
    scores = dict(manifest.provenance.validation)
    if not _age_shares(manifest):
        scores.pop("sensors_only", None)
    if len(manifest.models) == 1:  # its scores are the bundle's
        scores = {name: score for name, score in scores.items() if name not in manifest.models}
    names = {name: LABELS.get(name, name) for name in sorted(scores, key=lambda n: n != FUSED)}
    width = max(map(len, names.values()), default=0)
    lines = []
    for name, label in names.items():
        error, intervals = _in_words(scores[name])
        lines += [f"{label:{width}}  {error}", f"{'':{width}}  {intervals}"]
    if not _is_cross_validated(manifest.provenance):
        return {"Held-out scores": "\n".join(lines)}
    if "summary_mlp" not in manifest.models:
        lines.append("These are the scores of the small networks that taught the bundle's own.")
    return {"Cross-validated": "\n".join(lines)}


def cautions(manifest: Manifest) -> list[str]:
    """What someone should know before planning on this bundle's word."""
    notes = [_on_age(manifest), _on_width(manifest)]
    return [note for note in notes if note]


def _is_cross_validated(origin: Provenance) -> bool:
    return origin.failures is not None and {*origin.calibrated_on} <= {*origin.fitted_on}


def _in_words(score: dict[str, float]) -> tuple[str, str]:
    held = f", and held {score['coverage']:.0%}" if "coverage" in score else ""
    return (
        f"errs by {score['rmse']:.4g} cycles (RMSE)",
        f"{100 * score['confidence']:g}% intervals were {score['width']:.4g} wide{held}",
    )


def _age_shares(manifest: Manifest) -> dict[History, float]:
    """The greatest share that age has in a prediction, for the histories where it is notable."""
    greatest = manifest.age.weight.max(axis=1).tolist() if manifest.age else []
    return {History(i): share for i, share in enumerate(greatest) if share >= _NOTABLE_AGE_SHARE}


def _on_age(manifest: Manifest) -> str | None:
    if not (manifest.age and (shares := _age_shares(manifest))):
        return None
    if (manifest.age.weight == 1).all():
        return (
            "The sensors did no better than age, so the bundle leans on age alone. It will not"
            " notice an engine that wears early."
        )
    if History.WHOLE in shares:
        return (
            "The bundle leans on age where that did better than the sensors: for up to"
            f" {shares[History.WHOLE]:.0%} of a prediction."
        )
    return (
        "For an engine that was first seen in mid-life, or had a long gap, the bundle leans on age"
        f" for up to {max(shares.values()):.0%} of a prediction."
    )


def _on_width(manifest: Manifest) -> str | None:
    origin = manifest.provenance
    share = origin.validation.get(FUSED, {}).get("width", 0) / manifest.cap
    if share < _VERY_WIDE:
        return None
    cause = "these engines' readings and age say little of when they fail"
    if origin.failures is not None and origin.failures < _FEW_FAILURES:
        cause = f"only {origin.failures} engines failed. Train again when more have"
    return (
        f"The intervals are very wide, {share:.0%} of the cap on average, so alerts will come"
        f" early: {cause}."
    )
