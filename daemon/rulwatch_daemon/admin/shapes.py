"""The shapes of well-known gateways' messages, and the settings that read each."""

from collections.abc import Callable
from typing import Any, NamedTuple

BY_THE_DAY = {"cycle_from": "time", "cycle_step": "1d"}
SPARKPLUG_DEVICES = {"cycle_topic": "spBv1.0/{fleet}/+/+/{engine}", "sparkplug_rebirth": True}


class Shape(NamedTuple):
    name: str
    fits: Callable[[dict[str, Any]], bool]
    settings: dict[str, str]


def _lists(field: str, *keys: str) -> Callable[[dict[str, Any]], bool]:
    """A test of whether this field is a list of objects with these keys."""

    def fits(sent: dict[str, Any]) -> bool:
        first = sent[field][0] if isinstance(sent.get(field), list) and sent[field] else None
        return isinstance(first, dict) and set(keys) <= first.keys()

    return fits


_SIEMENS = "{time: ts, each: vals[].{tag: id, value: val, quality: qc >= `2`, time: ts}}"
SHAPES = (
    Shape(
        "Kepware's standard format",
        _lists("values", "id", "v"),
        {"select": "values[].{tag: id, value: v, quality: q, time: t}"},
    ),
    Shape("Siemens Industrial Edge", _lists("vals", "id", "val"), {"select": _SIEMENS}),
    Shape(
        "a Siemens Industrial Edge time series",
        _lists("records", "vals"),
        {"select": f"records[].{_SIEMENS}"},
    ),
    Shape(
        "Neuron's tags format",
        _lists("tags", "name"),
        {"select": "{time: timestamp, each: tags[].{tag: name, value: value}}"},
    ),
    Shape("a batch from Telegraf", _lists("metrics", "fields"), {"select": "metrics"}),
    Shape(
        "a ThingsBoard gateway",
        lambda sent: bool(sent) and all(_lists(device, "values")(sent) for device in sent),
        {
            "cycle_topic": "v1/gateway/telemetry",
            "fleets": "plant",
            "select": "items(@)[*].{engine: [0], each: [1]}",
        },
    ),
)


def shape_of(sent: Any) -> Shape | None:
    return next((shape for shape in SHAPES if isinstance(sent, dict) and shape.fits(sent)), None)
