"""Remaining useful life with intervals that can be trusted. Start with `rulwatch.load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from rulwatch_models.errors import BundleError, DataError, RulwatchError

if TYPE_CHECKING:
    from rulwatch.api import Engine, Interval, Model, Prediction, load
    from rulwatch.watching import Observation, WatchedEngine, WatchModel, load_watcher

__all__ = [
    "BundleError",
    "DataError",
    "Engine",
    "Interval",
    "Model",
    "Observation",
    "Prediction",
    "RulwatchError",
    "WatchModel",
    "WatchedEngine",
    "load",
    "load_watcher",
]


def __getattr__(name: str) -> object:
    # The command lives in this package too, and must start without the numerical libraries.
    if name not in __all__:
        raise AttributeError(f"module 'rulwatch' has no attribute {name!r}")
    api = import_module("rulwatch.api")
    return getattr(api if hasattr(api, name) else import_module("rulwatch.watching"), name)
