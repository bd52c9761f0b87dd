"""A broker that sends new messages ahead of those that it has yet to redeliver, as NATS does."""

import random
from functools import partial

import pytest

from rulwatch_daemon.mqtt import order
from rulwatch_daemon.mqtt.order import Resequencer
from tests.daemon.bench import life, message, named

CYCLE = "rul/north/17/cycle"


def numbered(messages, first: int = 1):
    """At QoS 1, with the packet ids that a broker would give."""
    return [one._replace(mid=(n - 1) % 65_535 + 1, qos=1) for n, one in enumerate(messages, first)]


def sorter(bench, seconds: float = 1e6, last_packet_id: int = 0):
    resequencer = Resequencer(seconds)
    locate = partial(bench.receiver.locate, last_packet_id=last_packet_id)
    return resequencer, lambda messages: resequencer.sort(messages, locate)


def results(bench) -> set:
    keys = ("cycle", "reason", "revision", "severity", "revised")
    return {
        (topic, *(body.get(key) for key in keys), *body.get("flags", ()))
        for topic, body, _ in bench.published
    }


def resume_late(bench, sent, dice) -> None:
    """Some are committed, though not all acknowledged. Some more were on their way at the kill."""
    committed, unsent = dice.randrange(5, 40), dice.randrange(len(sent) // 2, len(sent) - 9)
    bench.deliver(sent[:committed])
    bench.restart()
    again = [one._replace(dup=True) for one in sent[committed - 5 : unsent + 5]]
    if dice.random() < 0.5:
        dice.shuffle(again)
    resequencer, sort = sorter(bench, last_packet_id=bench.store.recall("packet_id") or 0)
    arrivals = sent[unsent:] + again
    while arrivals:
        size = dice.randrange(1, 80)
        bench.deliver(sort(arrivals[:size]))
        arrivals = arrivals[size:]
    assert not resequencer.holding


@pytest.mark.parametrize("seed", range(3))
def test_cycles_that_are_redelivered_late_change_no_result(make_bench, seed):
    calm, rough = make_bench(), make_bench()
    turns = [(cycle["cycle"], n, cycle) for n in (0, 1) for cycle in life(n)]
    sent = numbered(message(f"rul/north/{n}/cycle", cycle) for _, n, cycle in sorted(turns))
    calm.deliver(sent)
    resume_late(rough, sent, random.Random(seed))
    assert results(rough) == results(calm)
    assert calm.on("alert/low_rul", "north/0")


@pytest.mark.parametrize("first_id", [1, 65_480])
def test_samples_that_are_redelivered_late_change_no_result(make_bench, first_id):
    calm, rough = (make_bench(cycle_from="hours", cycle_step=1) for _ in range(2))
    samples = [named(cycle) | {"hours": cycle["cycle"]} for cycle in life()]
    sent = numbered((message(CYCLE, sample) for sample in samples), first_id)
    calm.deliver(sent)
    resume_late(rough, sent, random.Random(first_id))
    assert results(rough) == results(calm)
    assert calm.on("alert/low_rul")


def test_a_real_gap_holds_up_only_its_engine_and_only_for_a_while(bench, monkeypatch):
    bench.send(*life()[:10])
    resequencer, sort = sorter(bench, order.WAIT)
    far, near, other = numbered(
        [
            message(CYCLE, life()[30]),
            message(CYCLE, life()[20]),
            message("rul/n/2/cycle", life()[0]),
        ]
    )
    assert sort([far, near, other, far._replace(dup=True)]) == [other]
    monkeypatch.setattr(Resequencer, "seconds_left", 0)
    assert sort([]) == [near, far]
    assert not resequencer.holding


def test_a_command_does_not_overtake_a_cycle_and_qos_0_is_never_held(bench):
    bench.send(*life()[:10])
    _, sort = sorter(bench)
    overhaul = message("rul/north/17/command", {"id": "1", "action": "overhaul"})
    sent = numbered([message(CYCLE, life()[20]), overhaul, message(CYCLE, life(1)[0])])
    assert sort(sent) == sent
    assert sort([once := message(CYCLE, life(1)[90])]) == [once]
