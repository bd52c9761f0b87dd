"""Fetching NASA's C-MAPSS data, which the project may use but not redistribute."""

import io
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from rulwatch_models.cycles import turbofan
from rulwatch_models.errors import RulwatchError

FILES = tuple(
    f"{kind}_{subset}.txt" for subset in turbofan.SUBSETS for kind in ("train", "test", "RUL")
)
CREDIT = (
    "A. Saxena and K. Goebel (2008), Turbofan Engine Degradation Simulation Data Set,"
    " NASA Prognostics Data Repository, NASA Ames Research Center"
)


@dataclass(frozen=True)
class Mirror:
    url: str
    sha256: str
    inner: str | None = None  # the archive with the files, if this one only wraps it


MIRRORS = (
    Mirror(
        "https://data.nasa.gov/docs/legacy/CMAPSSData.zip",
        "74bef434a34db25c7bf72e668ea4cd52afe5f2cf8e44367c55a82bfd91a5a34f",
    ),
    Mirror(
        "https://phm-datasets.s3.amazonaws.com/NASA/"
        "6.+Turbofan+Engine+Degradation+Simulation+Data+Set.zip",
        "c9c5dec12a945a82e8bb4446589d7fb3cc057b5e5d81fa1a12e25ee9912ad3b2",
        "6. Turbofan Engine Degradation Simulation Data Set/CMAPSSData.zip",
    ),
)


def data_folder() -> Path:
    """Where the data is looked for: `RULWATCH_DATA`, or else the user's cache."""
    return Path(
        os.environ.get("RULWATCH_DATA") or platformdirs.user_cache_path("rulwatch") / "cmapss"
    )


def has_data(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)


def fetch(folder: Path, mirrors: Sequence[Mirror] = MIRRORS) -> None:
    """Fill `folder` from the first mirror that delivers an archive with the right checksum."""
    import pooch  # slow to import, and `data_folder` has no need of it

    pooch.get_logger().setLevel("WARNING")
    folder.mkdir(parents=True, exist_ok=True)
    failures = []
    for mirror in mirrors:
        with TemporaryDirectory(dir=folder) as scratch:
            try:
                archive = pooch.retrieve(mirror.url, mirror.sha256, "download.zip", scratch)
            except ValueError:
                failures.append(f"{mirror.url} has the wrong checksum")
            except OSError as error:
                failures.append(f"{mirror.url} failed ({type(error).__name__})")
            else:
                _unpack(Path(archive), mirror.inner, folder)
                return
    raise RulwatchError(
        f"cannot fetch C-MAPSS: {'; '.join(failures)}. Download it in a browser, and unpack it"
        f" into {folder}"
    )


def _unpack(download: Path, inner: str | None, folder: Path) -> None:
    with zipfile.ZipFile(download) as outer:
        archive = zipfile.ZipFile(io.BytesIO(outer.read(inner))) if inner else outer
        for name in FILES:
            # A file appears only once it is whole, so an interrupted fetch is not taken for data.
            Path(archive.extract(name, download.parent)).replace(folder / name)
