"""What the daemon remembers must follow the live fleet, and not all the engines it ever had."""

from tests.daemon.bench import life


def test_housekeeping_forgets_engines_and_their_lives_carry_on(broker, subscribe, make_daemon):
    client = subscribe(broker)
    daemon = make_daemon(broker).until_online(client)
    batches = daemon.service._batches
    context = batches.monitor._context

    def remembered():
        return {
            "routes": batches.receiver._route.cache_info().currsize,
            "trials": context.scorekeeper._next_trials.cache_info().currsize,
            "archive": len(context.archive._highest) + len(context.archive._by_life),
        }

    def send(cycle):
        client.publish("rul/north/17/cycle", life()[cycle - 1])
        daemon.until(lambda: client.payloads("rul/north/17/prediction", cycle=cycle))
        return daemon.store.value("SELECT count(*) FROM trials")

    trials = send(1)
    send(2)
    assert all(remembered().values())
    batches.commit(None, housekeeping=True)
    assert not any(remembered().values())
    assert send(3) == trials > 0  # those that were begun are read back, and not begun again


def test_the_backfill_remembers_only_engines_from_before_the_bundle(make_bench):
    bench = make_bench(bundle="none")
    bench.send(life()[:5])
    bench.reload(bundle="lite")
    for number in range(3):
        bench.send(life()[:2], engine=f"south/{number}")
    assert len(bench.history("prediction")) == 5
    assert len(bench.monitor._context.forecaster._backfill._seen) == 1
