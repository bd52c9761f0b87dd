"""What a command asks of its input files, for a bundle."""

from dataclasses import replace

from rulwatch_models.bundles.bundle import AnyBundle
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.files.request import Dialect, Request


def request_for(bundle: AnyBundle, dialect: Dialect) -> Request:
    """A table with the bundle's channels, of which the file must have the sensors that are used."""
    sampling = sampling_for(bundle.manifest, dialect.sampling, dialect.columns)
    return Request(
        replace(dialect, sampling=sampling), bundle.manifest.channels, bundle.manifest.used
    )
