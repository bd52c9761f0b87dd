"""How fast an engine runs its cycles, and so on which dates its RUL runs out.

The daemon and `predict` both take a life's cycles through `RecentPace`, in order of number. It cuts
the life into *stretches* of about a day or more, and the pace is their seconds over their cycles.
A stretch takes in the night or weekend that follows its cycles, so ten cycles on each working
morning count as 50 a week.
"""

from array import array
from itertools import compress
from operator import truediv
from statistics import median_low
from typing import NamedTuple

DAY = 86_400

STRETCH = 20 * 3600  # under a day, so that a shift which starts a little early still ends one
WINDOW = 27.5 * DAY  # four whole weeks, so that the day of the week does not matter
WINDOW_STRETCHES = 10  # a slow engine's window is longer, to hold so many
# A pace is known from so many stretches that make up a week, or else from this share of the cap.
FEW_STRETCHES, WEEK, FEW_CYCLES = 3, 6.5 * DAY, 0.25
# A pause is an idle spell if it is longer than both this and so many usual stretches.
IDLE, IDLE_STRETCHES = 8 * DAY, 5
CLOCK_ERROR = DAY  # a local time without a zone can be 14 hours off
BURST = 60  # seconds; cycles that arrive closer together were delivered together
MAX_DELAY, MAX_DELAY_CYCLES = 4 * DAY, 3  # one that arrives later than both may be long past
FASTEST = 1.0  # seconds for a cycle; times any closer are those of sending, not of running
SLOWEST = 400 * DAY  # for a cycle; any longer, and the clock was not set before
FURTHEST = 100 * 365 * DAY  # no date is given beyond this


class Timing(NamedTuple):
    """What puts one cycle's prediction on the calendar. All are in seconds."""

    time: float  # Unix time of the cycle
    pace: float  # for each cycle
    longest_pause: float  # after this long without a cycle, the engine has stopped

    def date(self, rul: float, cap: int) -> int | None:
        """The Unix time at which so many cycles are used up. The cap stands for no date."""
        ahead = rul * self.pace
        return round(self.time + ahead) if rul < cap and ahead <= FURTHEST else None


class Mark(NamedTuple):
    cycle: int
    time: float


class Stretches(NamedTuple):
    """The recent stretches. The totals leave out those with an idle spell."""

    pairs: bytes = b""  # float64 cycles and seconds of each, oldest first
    used: int = 0
    cycles: float = 0
    seconds: float = 0
    longest_pause: float = IDLE

    def including(self, start: Mark, end: Mark) -> "Stretches":
        if end.time - start.time > SLOWEST * (end.cycle - start.cycle):
            return self
        flat = array("d", self.pairs)
        flat.extend((end.cycle - start.cycle, end.time - start.time))
        while len(flat) > 2 * WINDOW_STRETCHES and sum(flat[3::2]) >= WINDOW:
            del flat[:2]
        cycles, seconds = flat[::2].tolist(), flat[1::2].tolist()
        has_usual = len(seconds) >= FEW_STRETCHES
        longest_pause = max(IDLE, IDLE_STRETCHES * median_low(seconds)) if has_usual else IDLE
        if max(seconds) > longest_pause:
            usual = median_low(map(truediv, seconds, cycles)) if has_usual else 0
            # A month of silence in which the counter rose by a month's cycles was no pause.
            kept = [s - c * usual <= longest_pause for c, s in zip(cycles, seconds, strict=True)]
            cycles, seconds = list(compress(cycles, kept)), list(compress(seconds, kept))
        return Stretches(flat.tobytes(), len(cycles), sum(cycles), sum(seconds), longest_pause)


class RecentPace(NamedTuple):
    """What is remembered of the times of a life's cycles. It is small, whatever their number."""

    stretches: Stretches = Stretches()
    start: Mark | None = None  # of the stretch that is still open
    latest: Mark | None = None  # its time never goes back
    by_arrival: bool = False  # whether those two are times of arrival
    before_burst: Mark | None = None  # the last cycle before those that arrived with the latest
    loading: bool = False  # whether the open stretch may hold cycles of the engine's past

    def after(
        self, cycle: int, time: float | None, arrived: float, cap: int
    ) -> tuple["RecentPace", Timing | None]:
        """Take in the next cycle, which gave its own `time` or none, and return its timing too."""
        if time is None:
            return self._after_arrival(Mark(cycle, arrived), cap)
        return self._after_own_time(Mark(cycle, time), arrived, cap)

    def _after_own_time(
        self, mark: Mark, arrived: float, cap: int
    ) -> tuple["RecentPace", Timing | None]:
        stretches, start, latest = self.stretches, self.start, self.latest
        if start is None or latest is None or self.by_arrival:
            start = latest = mark
        if not latest.time - CLOCK_ERROR <= mark.time <= arrived + CLOCK_ERROR:
            return self, None
        latest = mark if mark.time >= latest.time else Mark(mark.cycle, latest.time)
        if latest.time - start.time >= STRETCH:
            stretches, start = stretches.including(start, latest), latest
        pace = _pace(stretches, latest.cycle - start.cycle, latest.time - start.time, cap)
        timing = Timing(mark.time, pace, stretches.longest_pause) if pace else None
        return RecentPace(stretches, start, latest), timing

    def _after_arrival(self, mark: Mark, cap: int) -> tuple["RecentPace", Timing | None]:
        """A backlog says when its last cycle ran, and nothing of the others.

        So a stretch ends only at a cycle that a pause followed. The first stretch is dropped, since
        it may be an engine's whole past being loaded.
        """
        stretches, start, latest, _, before_burst, loading = self
        if start is None or latest is None or not self.by_arrival:
            start, loading = mark, True
        if latest and mark.time - latest.time >= BURST:
            before_burst = latest
            if latest.time - start.time >= STRETCH:
                stretches = stretches if loading else stretches.including(start, latest)
                start, loading = latest, False
        # A late cycle arrives after those that follow it.
        latest = Mark(mark.cycle, latest.time) if latest and mark.time < latest.time else mark
        timing = None
        pace = _pace(stretches, 0, 0, cap) if stretches.used >= FEW_STRETCHES else None
        if pace and before_burst:
            delay = mark.time - before_burst.time - (mark.cycle - before_burst.cycle) * pace
            if delay <= max(MAX_DELAY, MAX_DELAY_CYCLES * pace):
                timing = Timing(mark.time, pace, stretches.longest_pause)
        return RecentPace(stretches, start, latest, True, before_burst, loading), timing


def _pace(stretches: Stretches, open_cycles: int, open_seconds: float, cap: int) -> float | None:
    """Seconds for each cycle. The open stretch lacks its night, so it counts only at first."""
    cycles, seconds = stretches.cycles, stretches.seconds
    if stretches.used < FEW_STRETCHES or seconds < WEEK:
        cycles, seconds = cycles + open_cycles, seconds + open_seconds
        if cycles < max(FEW_CYCLES * cap, FEW_STRETCHES):
            return None
    return seconds / cycles if seconds >= FASTEST * cycles else None
