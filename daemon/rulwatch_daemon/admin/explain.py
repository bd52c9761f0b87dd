"""`doctor --message`: how a message would be read, and which settings would read it better."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rulwatch_daemon.admin.shapes import BY_THE_DAY, SPARKPLUG_DEVICES, shape_of
from rulwatch_daemon.core.decision import screen
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import Cycle, UnusableError
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.inputs.payload import decode
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import open_store
from rulwatch_models.cycles.samples import TICKS, Sampling
from rulwatch_models.errors import RulwatchError


def explain_message(
    policy: Policy, payload: bytes, topic: str | None = None
) -> Iterator[tuple[bool, str]]:
    """For each cycle or sample in a message: whether it is usable, and how it would be read."""
    cycles = _read(policy, payload, topic)
    for cycle in cycles:
        yield not cycle.problem, _describe(policy, cycle)
    if not cycles:
        yield False, "nothing is read: `select` finds no record, or every field is ignored"
    if not any(cycle.readings for cycle in cycles) and (advice := _advice(policy, payload)):
        yield False, advice


def _read(policy: Policy, payload: bytes, topic: str | None) -> list[Cycle]:
    reader, topics = CycleReader.of(policy), policy.settings.topics
    route = topics.route(topic) if topic else None
    if topic and not (route and route.kind == "cycle"):
        raise SettingsError(f"the daemon does not read {topic}; check cycle_topic and fleets")
    if topics.is_sparkplug:
        from rulwatch_daemon.inputs.sparkplug import SparkplugReader  # it needs an extra

        with TemporaryDirectory() as folder, open_store(Path(folder)) as store:
            sparkplug = SparkplugReader(store, reader, ask_rebirths=False)
            return sparkplug.read(topic or "spBv1.0/group/NBIRTH/node", payload, wanted=True)
    if "channel" in topics.placeholders and not route:
        raise SettingsError("the topic names the channel, so give it with --topic")
    screen(policy, cycles := reader.read(payload, route.channel if route else None))
    return cycles


def _describe(policy: Policy, cycle: Cycle) -> str:
    channels = policy.channels
    unused = {*channels.known.names} - {*channels.used.names}
    heading: dict[str, object] = {"fleet": cycle.fleet, "engine": cycle.engine}
    heading |= {"cycle": cycle.number, "life": cycle.life, "time": cycle.time}
    if (sampling := policy.sampling) and cycle.readings:
        if cycle.moment is not None:
            heading["time"] = datetime.fromtimestamp(cycle.moment / TICKS, UTC).isoformat()
        if not sampling.by_clock:
            counter = "its latest value" if cycle.position is None else cycle.position / TICKS
            heading[sampling.source] = counter
        elif cycle.moment is None:
            heading["time"] = "that of its arrival"
    lines = [f"{key:<12} {value}" for key, value in heading.items() if value is not None]
    for name, value in channels.unpack(cycle.readings).items() if cycle.readings else ():
        note = "  (stored, not used by this bundle)" * (name in unused)
        if value is not None or not sampling:
            lines.append(f"{name:<12} {'missing' if value is None else value}{note}")
    if cycle.unread:
        lines.append(f"{'not read':<12} {cycle.unread}")
    if problem := cycle.problem:
        return "\n".join([*lines, f"rejected, {problem.reason}: {problem.detail}"])
    verdict = f"usable, as a sample of a cycle of {sampling.step_text}" if sampling else "usable"
    return "\n".join([*lines, verdict])


def _advice(policy: Policy, payload: bytes) -> str | None:
    """Settings for a shape that is known. They are tried first, to say what they leave undone."""
    if policy.settings.topics.is_sparkplug or "channel" in policy.settings.topics.placeholders:
        return None
    name, lines = _known_shape(payload)
    cycles = _try(policy, payload, lines)
    lack_numbers = all(
        c.number is None and c.problem and c.problem.reason != "invalid" for c in cycles
    )
    if not policy.sampling and (lack_numbers or "cycle_topic" in lines):
        trained = policy.trained_step
        sampled = BY_THE_DAY | ({"cycle_step": trained} if trained else {})
        if not Sampling.parse("", sampled["cycle_step"]).by_clock:
            sampled["cycle_from"] = "YOUR_COUNTER"
        as_samples = _try(policy, payload, lines | sampled)
        if name or any(cycle.readings for cycle in as_samples):
            lines, cycles = lines | sampled, as_samples
    if all(getattr(policy.settings, key) == value for key, value in lines.items()):
        return None
    toml = [f"{k} = {json.dumps([v] if k == 'fleets' else v)}" for k, v in lines.items()]
    if "cycle_step" in lines:
        whose = "the bundle was" if policy.channels.known.names else "a bundle is to be"
        toml[-1] += f"  # the length of the cycles that {whose} trained on"
    if not any(cycle.readings for cycle in cycles):
        toml += ["# No name in it is a channel yet, so map yours under [columns]."]
    opening = f"This looks like {name or 'a sample'}. Add to the configuration, above any [table]:"
    return "\n".join([opening, "", *toml])


def _known_shape(payload: bytes) -> tuple[str | None, dict[str, Any]]:
    with suppress(UnusableError):
        shape = shape_of(decode(payload))
        return (shape.name, shape.settings) if shape else (None, {})
    with suppress(UnusableError, ImportError):
        from rulwatch_daemon.inputs.sparkplug_payload import parse

        if parse(payload).metrics:
            return "Sparkplug B", SPARKPLUG_DEVICES
    return None, {}


def _try(policy: Policy, payload: bytes, lines: dict[str, Any]) -> list[Cycle]:
    try:
        settings = Settings.model_validate(dict(policy.settings) | lines)
        return _read(Policy.load(settings), payload, None)
    except (ValueError, RulwatchError):  # they do not go with the user's other settings
        return []
