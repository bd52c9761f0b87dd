"""Reads a command's input file for a bundle."""

from collections.abc import Mapping
from pathlib import Path

from rulwatch_models.bundles.bundle import Bundle
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.reading import read_table


def read_for(bundle: Bundle, file: Path, columns: Mapping[str, str] | None, encoding: str) -> Table:
    """A table with the bundle's channels, of which the file must have those that are used."""
    manifest = bundle.manifest
    return read_table(
        file, channels=manifest.channels, required=manifest.used, columns=columns, encoding=encoding
    )
