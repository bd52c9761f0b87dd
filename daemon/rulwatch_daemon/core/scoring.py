"""Works out from a life's record how its predictions and alerts turned out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rulwatch_daemon.store.scores import AlertChange, Ending, Fate, LifeScore, Said

# An alert was false if the engine ran on for more than this many times the threshold. One that
# is right often comes more than the threshold ahead, since it goes by the lower bound.
FALSE_AFTER = 3


@dataclass(frozen=True)
class Life:
    predictions: Sequence[Said]
    alerts: Sequence[AlertChange]
    arrivals: Mapping[int, float]  # when each of its cycles came
    last: int  # the highest cycle that it is known to have reached
    ending: Ending | None

    @property
    def failed(self) -> bool:
        return bool(self.ending and self.ending.failed)

    def newest_at(self, time: float) -> int:
        """The highest cycle that had come by then."""
        return max((cycle for cycle, came in self.arrivals.items() if came <= time), default=0)


def score(life: Life, fleet: str, bundle: str) -> list[LifeScore]:
    """A score for each fleet and bundle that the life was predicted in. The last has its fate.

    The names given are for a life that was never predicted.
    """
    scores: dict[tuple[str, str], LifeScore] = {}
    # A voided cycle is no longer the life's, nor one that an overhaul has handed to the next.
    predictions = [said for said in life.predictions if said.cycle in life.arrivals]
    for said in {said.cycle: said for said in predictions if said.timely}.values():
        names = said.fleet, said.bundle
        if names not in scores:
            scores[names] = LifeScore(*names)
        _count(scores[names], said, life.last - said.cycle, failed=life.failed)
    standing, false = _episodes(life)
    # A prediction of an imported or recorded past earns no credit. But it was published, and people
    # planned by it, so a failure that it gave no warning of is a miss.
    counts = scores or (predictions and life.failed and not standing)
    predicted = bool(counts) and _was_predicted_to_its_end(life, predictions)
    names = (predictions[-1].fleet, predictions[-1].bundle) if predicted else (fleet, bundle)
    final = scores.pop(names, LifeScore(*names))

    for alert in false:
        scores.get((alert.fleet, alert.bundle), final).false_alarm = True
    final.fate = _fate(life, predicted=predicted, alerted=bool(standing))
    if standing and final.fate == "warned":
        final.notice = life.last - life.newest_at(standing.at)
    return [*scores.values(), final]


def _count(score: LifeScore, said: Said, ran: int, *, failed: bool) -> None:
    """The engine `ran` so many more cycles. Unless it `failed` then, its RUL was at least that."""
    if ran > said.upper and not said.capped:
        score.outlived += 1
    elif ran < said.lower and failed:
        score.failed_early += 1
    elif ran >= said.lower and (failed or said.capped):
        score.held += 1
    else:
        score.undecided += 1
        return
    score.promised += said.confidence


def _was_predicted_to_its_end(life: Life, predictions: Sequence[Said]) -> bool:
    """It was not, if the daemon went on to store its cycles under a bundle that predicts no RUL."""
    newest = max(said.cycle for said in predictions)
    end = life.ending.at if life.ending else float("inf")
    return not any(cycle > newest and came < end for cycle, came in life.arrivals.items())


def _episodes(life: Life) -> tuple[AlertChange | None, list[AlertChange]]:
    """The raising of the `low_rul` that is open at the end, and of each that proved false."""
    raised, is_open, false = None, False, []
    for change in life.alerts:
        if change.cycle > life.last:
            continue
        # Ending a life closes its last step of samples. An alert from that has warned nobody.
        is_too_late = bool(life.ending and change.at >= life.ending.at)
        if change.state != "cleared" and not is_too_late:
            # If a retirement is undone, the alert that it cleared comes back, and is no new one.
            raised, is_open = raised or change, True
        elif change.state == "cleared" and change.calm and raised:
            false.append(raised)
            raised, is_open = None, False
        elif not is_too_late:
            is_open = False
    if raised and life.last - life.newest_at(raised.at) > FALSE_AFTER * raised.threshold:
        false.append(raised)
    return raised if is_open else None, false


def _fate(life: Life, *, predicted: bool, alerted: bool) -> Fate:
    if not life.ending:
        return "running"
    if not predicted:
        return "unscored"
    if life.failed:
        return "warned" if alerted else "missed"
    return "removed_on_alert" if alerted else "removed"
