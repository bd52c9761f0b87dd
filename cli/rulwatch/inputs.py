"""What a command asks of its input files, for a bundle."""

from dataclasses import replace

from rulwatch_models.bundles.bundle import NO_BUNDLE, AnyBundle, load_any_bundle
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.files.request import Dialect, Request


def trained_step(bundle: str) -> str | None:
    """The length of a cycle, if the bundle of this name or folder was trained on samples."""
    sampling = None if bundle == NO_BUNDLE else load_any_bundle(bundle).manifest.sampling
    return sampling.step if sampling else None


def request_for(bundle: AnyBundle, dialect: Dialect) -> Request:
    """A table with the bundle's channels, of which the file must have the sensors that are used."""
    sampling = sampling_for(bundle.manifest, dialect.sampling, dialect.columns)
    return Request(
        replace(dialect, sampling=sampling), bundle.manifest.channels, bundle.manifest.used
    )
