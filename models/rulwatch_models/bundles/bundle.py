"""A bundle: a folder of manifest, weights and ONNX graphs, verified as it is loaded."""

import hashlib
import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from rulwatch_models.bundles import format_1
from rulwatch_models.bundles.manifest import (
    FORMAT,
    WATCH_FORMAT,
    AnyManifest,
    Manifest,
    WatchManifest,
)
from rulwatch_models.errors import BundleError

SHIPPED = Path(__file__).parent / "shipped"
NO_BUNDLE = "none"  # what the daemon is given in order only to record
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
_Kind = TypeVar("_Kind", Manifest, WatchManifest)


@dataclass(frozen=True)
class Bundle:
    """A bundle in memory, so that replacing its folder cannot disturb a running predictor."""

    manifest: Manifest
    files: dict[str, bytes]
    older_manifest: bytes | None = None  # as it was written, if that was in an earlier format

    @property
    def manifest_json(self) -> bytes:
        """The manifest as its file has it."""
        return self.older_manifest or self.manifest.model_dump_json().encode()

    @property
    def label(self) -> str:
        """The name, and a short hash of everything that decides a prediction."""
        return _label(self.manifest.name, self.manifest_json)

    def save(self, folder: Path) -> None:
        """Write the bundle. The manifest goes last, and vouches for the rest."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        _write_manifest(folder, self.manifest)


@dataclass(frozen=True)
class WatchBundle:
    """A bundle that watches for anomalies and predicts no RUL. Its manifest is all there is."""

    manifest: WatchManifest

    @property
    def manifest_json(self) -> bytes:
        return self.manifest.model_dump_json().encode()

    @property
    def label(self) -> str:
        """The name, and a short hash of everything that decides a score."""
        return _label(self.manifest.name, self.manifest_json)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        _write_manifest(folder, self.manifest)


AnyBundle = Bundle | WatchBundle


def seal(manifest: Manifest, files: dict[str, bytes]) -> Bundle:
    """Make a bundle whose manifest records the hash of each file."""
    hashes = {name: _sha256(content) for name, content in files.items()}
    return Bundle(manifest.model_copy(update={"files": hashes}), files)


def load_bundle(source: str | PathLike[str] = "default") -> Bundle:
    """Load a bundle that predicts RUL, and refuse one that only watches."""
    bundle = load_any_bundle(source)
    if isinstance(bundle, WatchBundle):
        raise BundleError(
            f"the bundle {source} only watches for anomalies, and this needs one that predicts RUL:"
            " train one afresh once enough engines have failed, or in Python use load_watcher"
        )
    return bundle


def load_any_bundle(source: str | PathLike[str] = "default") -> AnyBundle:
    """Load a shipped bundle by its name, or any other from its folder."""
    if source == NO_BUNDLE:
        raise BundleError(
            f"this needs a bundle, and {NO_BUNDLE} only lets the daemon record; make one with"
            " `rulwatch export` and `rulwatch train`"
        )
    shipped = sorted(folder.name for folder in SHIPPED.iterdir())
    folder = SHIPPED / source if source in shipped else Path(source)
    if not (folder / MANIFEST).is_file():
        raise BundleError(
            f"{source} is not a bundle: give a folder that holds {MANIFEST},"
            f" or one of {', '.join(shipped)}"
        )
    content = _read_manifest(folder)
    if content["format"] == WATCH_FORMAT:
        return WatchBundle(_parsed(WatchManifest, folder, content))
    manifest = _validated(folder, content)
    files = {name: _read_verified(folder, name, digest) for name, digest in manifest.files.items()}
    return Bundle(manifest, files, to_json(content) if content["format"] < FORMAT else None)


def graph_name(model: str, *, plain: bool = False) -> str:
    """The file that holds a model's graph for fast passes, or for plain ones."""
    return f"{model}.plain.onnx" if plain else f"{model}.onnx"


def _label(name: str, manifest_json: bytes) -> str:
    return f"{name}@{_sha256(manifest_json)[:6]}"


def _write_manifest(folder: Path, manifest: AnyManifest) -> None:
    content = json.loads(manifest.model_dump_json())
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    (folder / MANIFEST).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON ({error})") from error
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise BundleError(f"{folder} is not a rulwatch bundle: its {MANIFEST} names no format")
    if version > WATCH_FORMAT:
        raise BundleError(
            f"{folder} has bundle format {version}, and this release reads up to {WATCH_FORMAT}:"
            " upgrade rulwatch"
        )
    return dict(content)


def _validated(folder: Path, content: dict[str, Any]) -> Manifest:
    try:
        content = format_1.upgrade(content) if content["format"] == 1 else content
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(folder, f"{MANIFEST} is not of format 1 ({error!r})") from error
    manifest = _parsed(Manifest, folder, content)
    needed = {WEIGHTS, *map(graph_name, manifest.models)}
    if not manifest.models or manifest.calibration is None or not needed <= set(manifest.files):
        raise _damaged(folder, f"{MANIFEST} lacks its models, calibration or files")
    return manifest


def _parsed(kind: type[_Kind], folder: Path, content: dict[str, Any]) -> _Kind:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise _damaged(folder, f"{MANIFEST}: {place}: {first['msg']}") from error


def _read_verified(folder: Path, name: str, digest: str) -> bytes:
    path = folder / Path(name).name
    if not path.is_file():
        raise _damaged(folder, f"{name} is missing")
    content = path.read_bytes()
    if _sha256(content) != digest:
        raise _damaged(folder, f"{name} does not match its hash")
    return content


def _damaged(folder: Path, cause: str) -> BundleError:
    return BundleError(f"the bundle {folder} is damaged: {cause}; copy or train it again")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
