"""Goes from a file to a bundle to a running daemon, and compares the daemon's alerts on a second
file with those that the backtest foretold. It exits with 1 if any differ.

    python -m benchmarks.alerts_foretold TRAIN TEST CAP THRESHOLD [--bundle DIR]
"""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.files.reading import read_table
from rulwatch_replay.mosquitto import Mosquitto
from tests.broker import Command, Subscriber

FLEET = "replay-foretold"
PATIENCE = 3600  # seconds, for one command

Change = tuple[str, int, str]  # engine, cycle, and `warning`, `critical` or `cleared`


@dataclass(frozen=True)
class Comparison:
    backtest: dict[str, Any]
    published: list[Change]

    @property
    def foretold(self) -> list[Change]:
        return sorted((one["engine"], one["cycle"], one["to"]) for one in self.backtest["alerts"])

    @property
    def policy(self) -> dict[str, Any]:
        """The backtest's figures at the threshold that the daemon had."""
        threshold = self.backtest["threshold"]
        return next(one for one in self.backtest["policies"] if one["threshold"] == threshold)


def train_lite(file: Path, cap: int, threshold: int, output: Path, effort: float = 1) -> Path:
    options = ("--recipe", "lite", "--cap", cap, "--threshold", threshold, "--effort", effort)
    Command(output.parent)("train", file, *options, "--output", output, seconds=PATIENCE)
    return output


def compare(bundle: Path, test: Path, threshold: int, folder: Path) -> Comparison:
    """`folder` is an empty one, for the broker and the daemon. All paths are absolute."""
    with Mosquitto(folder / "broker") as broker, closing(Command(folder)) as rulwatch:
        policy = ("--bundle", bundle, "--threshold", threshold)
        backtest = json.loads(
            rulwatch("backtest", test, *policy, "--json", seconds=PATIENCE).stdout
        )

        # An alert follows its cycle's prediction, so a replay can end before the last one is out.
        # The daemon publishes in order: once it has answered one more cycle, none is left.
        manifest = load_bundle(bundle).manifest
        table = read_table(test, channels=manifest.channels, required=manifest.used)
        table.to_frame().head(1).to_csv(folder / "one.csv", index=False)

        with closing(Subscriber(broker, f"rul/{FLEET}/+/alert/low_rul")) as planner:
            rulwatch.start("run", "--broker", broker.url, "--http", "off", *policy)
            rulwatch("replay", test, "--broker", broker.url, "--fleet", FLEET, seconds=PATIENCE)
            rulwatch("replay", "one.csv", "--broker", broker.url)
            planner.publish(f"rul/{FLEET}/end/alert/low_rul", {"kind": "end"})
            planner.wait_for("#", kind="end")
            revisions = {(a["id"], a["revision"]): a for a in planner.payloads("#", kind="low_rul")}
    published = [
        (one["engine"], one["cycle"], "cleared" if one["state"] == "cleared" else one["severity"])
        for one in revisions.values()
    ]
    return Comparison(backtest, sorted(published))


def main(
    train: Path,
    test: Path,
    cap: int,
    threshold: int,
    bundle: Annotated[Path | None, typer.Option(help="Use this instead of training lite.")] = None,
) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        bundle = bundle or train_lite(train.resolve(), cap, threshold, folder / "lite")
        result = compare(bundle.resolve(), test.resolve(), threshold, folder)
    backtest, policy = result.backtest, result.policy
    print(f"Failures warned of: {policy['warned']:,} of {backtest['failures']:,}")
    print(f"False alarms: {policy['false_alarms']:,} of {backtest['censored']:,} survivors")
    print(
        f"Alert revisions: {len(result.foretold):,} foretold, {len(result.published):,} published"
    )
    foretold, published = set(result.foretold), set(result.published)
    for engine, cycle, to in sorted(foretold ^ published):
        side = "foretold" if (engine, cycle, to) in foretold else "published"
        print(f"Only {side}: engine {engine}, cycle {cycle}, {to}")
    raise typer.Exit(int(result.foretold != result.published))


if __name__ == "__main__":
    typer.run(main)
