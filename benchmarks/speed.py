"""Times rulwatch through each of its interfaces, beside the baseline, in one run.

    python -m benchmarks.speed [SECTION...]

It needs Mosquitto, NASA's data, Linux and an otherwise idle machine.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rulwatch
from benchmarks import load, samples, store_size
from benchmarks.baseline import Baseline, EqualWork
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.table import Table
from rulwatch_models.files.reading import read_table
from rulwatch_replay import simulate
from rulwatch_training.data.download import data_folder

Rows = Iterator[tuple[str, str, str]]  # what was measured, the figure, and what it compares with
DATA = data_folder().resolve()


@cache
def baseline() -> tuple[float, int, float]:
    """Its best rate, the batch size for that, and its seconds for one prediction."""
    plain = Baseline(load_bundle("default"))
    return *plain.best_rate(), plain.alone()


@cache
def equal_work() -> float:
    """The best rate of PyTorch when it makes only the fast passes."""
    return max(EqualWork(load_bundle("default")).best_rate()[0] for _ in range(3))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: object) -> float:
    line = [sys.executable, "-m", "rulwatch", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def young_fleet(engines: int, cycles: int) -> Table:
    """Simulated engines' first cycles. A thousand lives serve any number of names."""
    lives = simulate.turbofans(min(engines, 1000), seed=7)
    first = lives.readings[lives.cycles <= cycles]
    return Table(
        lives.channels,
        tuple(map(str, range(engines))),
        np.repeat(np.arange(engines), cycles),
        np.tile(np.arange(1, cycles + 1), engines),
        np.resize(first, (engines * cycles, first.shape[1])),
    )


def rate(label: str, per_second: float) -> tuple[str, str, str]:
    ratios = per_second / baseline()[0], per_second / equal_work()
    compared = "{:.1f} times the baseline, {:.2f} times equal work".format(*ratios)
    return label, f"{per_second:,.0f}/s", compared


def wait(label: str, waits: list[float]) -> tuple[str, str, str]:
    median, worst = np.quantile(waits, [0.5, 0.99])
    figure = f"median {1e3 * median:.1f} ms, 99th percentile {1e3 * worst:.1f} ms"
    return label, figure, f"{median / baseline()[2]:.3f} of the baseline's time"


def library() -> Rows:
    best, batch, alone = baseline()
    yield "Baseline, batched", f"{best:.0f}/s", f"at a batch of {batch}"
    yield "Baseline, alone", f"{1e3 * alone:.0f} ms", ""
    yield "PyTorch on equal work", f"{equal_work():,.0f}/s", ""
    one = simulate.turbofans(1, seed=7).to_frame()
    frames = {
        "test_FD004": read_table(DATA / "test_FD004.txt").to_frame(),
        "10,000 simulated engines": young_fleet(10_000, 4).to_frame(),
        "one simulated engine": one,
    }
    for bundle in ("default", "lite"):
        model = rulwatch.load(bundle)
        model.predict(one)
        for name, frame in frames.items():
            took = seconds(lambda model=model, frame=frame: model.predict(frame))
            label = f"Python API, `{bundle}`, {name}"
            yield (
                rate(label, len(frame) / took)
                if bundle == "default"
                else (label, f"{len(frame) / took:,.0f}/s", "")
            )
    engine = rulwatch.load().engine()
    rows = one.to_dict("records")
    yield wait(
        "Python API, `feed`", [seconds(lambda r=r: engine.feed(r["cycle"], r)) for r in rows]
    )


def commands() -> Rows:
    fd004 = DATA / "test_FD004.txt"
    yield "`--help`", f"{min(command('--help') for _ in range(3)):.2f} s", ""
    with TemporaryDirectory() as name:
        one, many, tenfold = (Path(name, f"{n}.csv") for n in ("one", "many", "tenfold"))
        simulate.turbofans(1, seed=7).to_frame().to_csv(one, index=False)
        young_fleet(10_000, 4).to_frame().to_csv(many, index=False)
        frame = read_table(fd004).to_frame()
        copies = frame.loc[frame.index.repeat(10)]
        copies = copies.assign(engine=copies["engine"] + np.tile(list("abcdefghij"), len(frame)))
        copies.to_csv(tenfold, index=False)
        yield "`predict`, one simulated engine", f"{command('predict', one):.2f} s", ""
        yield rate("`predict`, 10,000 simulated engines", 40_000 / command("predict", many))
        once = command("predict", fd004)
        yield rate("`predict`, test_FD004", len(frame) / once)
        took, peak = measured("predict", tenfold)
        yield (
            "`predict`, ten times test_FD004",
            f"{took:.0f} s, {peak:.0f} MB",
            f"{took / once:.1f} times as long",
        )
    took = command("evaluate", fd004, "--truth", DATA / "RUL_FD004.txt")
    yield rate("`evaluate`, test_FD004", len(frame) / took)


def importing() -> Rows:
    with TemporaryDirectory() as name:
        fleet = simulate.turbofans(250, seed=7).to_frame()
        fleet.drop(columns="status", errors="ignore").to_csv(Path(name, "lives.csv"), index=False)
        young_fleet(10_000, 4).to_frame().to_csv(Path(name, "many.csv"), index=False)
        files = {
            "test_FD004": DATA / "test_FD004.txt",
            "250 simulated lives": Path(name, "lives.csv"),
            "10,000 simulated engines of 4 cycles": Path(name, "many.csv"),
        }
        for bundle, (label, file) in product(("default", "lite"), files.items()):
            predicting = command("predict", file, "--bundle", bundle)
            state = Path(name, f"{bundle} {label}")
            took = command("import", file, "--bundle", bundle, "--fleet", "past", "--state", state)
            compared = f"{took / predicting:.2f} times `predict`"
            yield f"`import`, `{bundle}`, {label}", f"{took:.1f} s", compared


def measured(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and its peak resident megabytes."""
    line = [sys.executable, "-m", "rulwatch", *map(str, arguments)]
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident(process))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return time.perf_counter() - start, peak


def resident(process: subprocess.Popen[bytes]) -> float:
    """Its peak so far, in megabytes."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def daemon() -> Rows:
    real = load.messages(read_table(DATA / "test_FD004.txt"))
    one = simulate.turbofans(1, seed=7)
    with load.site() as site, site.daemon("default"):
        full, _ = site.generator.send(real)
        yield rate("Daemon, `default`, test_FD004", full)
        many = load.messages(young_fleet(10_000, 3), "many")
        yield rate("Daemon, `default`, 10,000 simulated engines", site.generator.send(many)[0])
        yield rate(
            "Daemon, `default`, one simulated engine",
            site.generator.send(load.messages(one, "one"))[0],
        )
        lone = load.messages(young_fleet(20, 50), "lone")
        yield wait("Daemon, a lone cycle", site.generator.send(lone, in_flight=1)[1])
        paced = load.messages(young_fleet(200, 50), "paced")
        yield wait("Daemon, at half load", site.generator.send(paced, rate=full / 2)[1])
    with load.site() as site, site.daemon("default"):
        took = command("replay", DATA / "test_FD002.txt", "--broker", site.broker.url, "--check")
        yield rate("`replay --check`, test_FD002", len(read_table(DATA / "test_FD002.txt")) / took)
    with load.site() as site, site.echo():
        bare = max(site.generator.send(real)[0] for _ in range(2))
    yield "Bare paho echo, test_FD004", f"{bare:,.0f}/s", ""
    with load.site() as site, site.daemon("lite"):
        lite, _ = site.generator.send(real)
    yield "Daemon, `lite`, test_FD004", f"{lite:,.0f}/s", f"{lite / bare:.0%} of the echo"


def scale() -> Rows:
    for engines in (10_000, 100_000):
        with load.site() as site, site.daemon("default") as process:
            speed, _ = site.generator.send(load.messages(young_fleet(engines, 2)))
            yield (
                f"Daemon, {engines:,} simulated engines",
                f"{speed:,.0f}/s, {resident(process):.0f} MB",
                "",
            )

    with load.site() as site, site.daemon("lite"):
        life = young_fleet(1, 100)
        ages = np.arange(1, 20_001)
        old = Table(
            life.channels, life.names, 0 * ages, ages, np.resize(life.readings, (len(ages), 24))
        )
        cycles = load.messages(old)
        young = np.median(site.generator.send(cycles[:300], in_flight=1)[1])
        site.generator.send(cycles[300:-300])
        aged = np.median(site.generator.send(cycles[-300:], in_flight=1)[1])
    yield (
        "A lone cycle at age 20,000, `lite`",
        f"{1e3 * aged:.1f} ms",
        f"{aged / young:.2f} times that when new",
    )


def restart() -> Rows:
    with load.site() as site:

        def start() -> float:
            began = time.perf_counter()
            with site.daemon("default"):
                return time.perf_counter() - began

        empty = min(start() for _ in range(3))
        yield "Start, empty store", f"{empty:.2f} s", ""
        young_fleet(10_000, 100).to_frame().to_parquet(past := site.folder / "past.parquet")
        options = ["--fleet", "past", "--state", site.folder / "state", "--bundle", "lite"]
        yield "`import`, a million cycles", f"{command('import', past, *options):.0f} s", ""
        start()  # a new bundle predicts every engine afresh, which is not part of a restart
        full = min(start() for _ in range(3))
        yield "Start, a million cycles", f"{full:.2f} s", f"{full / empty:.2f} times an empty start"


def training() -> Rows:
    with TemporaryDirectory() as name:
        for recipe in ("lite", "default"):
            options = ["--recipe", recipe, "--output", Path(name, recipe)]
            took = command("train", DATA / "train_FD001.txt", *options)
            yield f"`train`, `{recipe}`, train_FD001", f"{took:.0f} s", ""


SECTIONS = {
    each.__name__: each
    for each in (
        *(library, commands, importing, daemon, samples.gateways),
        *(scale, store_size.size, restart, training),
    )
}

if __name__ == "__main__":
    print("| Measured | Result | Compared |\n| --- | --- | --- |")
    for section in sys.argv[1:] or SECTIONS:
        for row in SECTIONS[section]():
            print(f"| {' | '.join(row)} |", flush=True)
