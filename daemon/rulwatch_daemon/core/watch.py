"""What `results.py` is for predictions, for a bundle that only watches. It publishes only alerts.

No score goes on record, since the stored cycles give each again: see `rulwatch predict`.
"""

from functools import partial

import numpy as np

from rulwatch_daemon.core import anomaly, data_quality, inherited
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import Observation
from rulwatch_daemon.core.policy import WatchPolicy
from rulwatch_daemon.core.rounds import Request, Round, Share
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.journal import Journal
from rulwatch_models.watching.watcher import Observations


class Watch:
    def __init__(self, policy: WatchPolicy, journal: Journal, alerts: Alerts) -> None:
        self._policy, self._journal, self._alerts = policy, journal, alerts

    def conclude(self, round_: Round) -> None:
        seen, row = round_.run(self._policy.watcher.advance), 0
        for share in round_.shares:
            engine, drift = share.engine, None
            self._journal.withdraw_prediction(engine)
            inherited.mark_unjudged(self._alerts, engine, ["low_rul"])
            for request in share.requests:
                assert seen
                if request.role != "late":  # a late cycle acts through the state of the newest
                    share.findings.append(_observation(seen, row, engine, request))
                    drift = seen.drift[row]
                row += 1
            if drift is not None:
                self._journal.keep_drift(engine, drift.astype(np.float32).tobytes())
            if share.ends_job:
                self._judge(share)

    def _judge(self, share: Share) -> None:
        alerts, policy, engine = self._alerts, self._policy, share.engine
        if share.refusal:
            data_quality.raise_unjudged(
                alerts, policy.label, engine, share.job.newest, share.refusal
            )
        else:
            anomaly.follow(alerts, policy, engine, share.findings[-1])
            data_quality.judge(alerts, policy, engine, share.findings)
            inherited.mark_judged(alerts, engine, ("anomaly", "data_quality"))


def _observation(seen: Observations, row: int, engine: Engine, request: Request) -> Observation:
    return Observation(
        cycle=request.cycle,
        role=request.role,
        evidence=partial(seen.evidence, row),
        faulty_sensors=seen.faulty_sensors(row),
        reason=seen.reasons[row],
        onset=engine.cycle(int(seen.raised_age[row])),
    )
