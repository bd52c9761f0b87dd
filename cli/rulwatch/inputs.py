"""What a command asks of its input files, for a bundle."""

from rulwatch_models.bundles.bundle import Bundle
from rulwatch_models.files.request import Dialect, Request


def request_for(bundle: Bundle, dialect: Dialect) -> Request:
    """A table with the bundle's channels, of which the file must have the sensors that are used."""
    return Request(dialect, bundle.manifest.channels, bundle.manifest.used)
