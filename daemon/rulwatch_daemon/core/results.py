"""Puts a round's predictions on record, and applies the alert rules to each job that has ended."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json, to_jsonable_python

from rulwatch_daemon import prospect
from rulwatch_daemon.core import anomaly, data_quality, inherited
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import Finding
from rulwatch_daemon.core.policy import RulPolicy
from rulwatch_daemon.core.rounds import Request, Round, Share
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Predicted
from rulwatch_daemon.store.journal import Journal, Newest
from rulwatch_daemon.store.unpredicted import Unpredicted
from rulwatch_models.cycles.pace import Timing
from rulwatch_models.features.screening import Refusal
from rulwatch_models.inference.predictor import Predictions
from rulwatch_models.low_rul import CLEAR_FACTOR


class Results:
    def __init__(
        self, policy: RulPolicy, journal: Journal, alerts: Alerts, stored: Unpredicted
    ) -> None:
        self._policy = policy
        self._journal = journal
        self._alerts = alerts
        self._stored = stored

    def conclude(self, round_: Round) -> None:
        shares, results = round_.shares, round_.run(self._policy.predictor.advance)
        rows = results and _Rows(self._policy, self._journal.issued, shares, results)
        row = 0
        for share in shares:
            engine, job = share.engine, share.job
            for request in share.requests:
                assert rows
                finding = rows.finding(row, engine, request)
                # After a restart, a job's first part is predicted again only for the rules.
                if request.cycle > job.recorded:
                    self._record(share, finding)
                    job.recorded = request.cycle
                if request.role != "late" or (job.late[request.cycle] and _is_low(finding)):
                    share.findings.append(finding)
                row += 1
            if share.ends_job:
                self._judge(share)
                share.findings.clear()  # a round of an import holds many thousands

    def _record(self, share: Share, finding: Finding) -> None:
        job, prediction = share.job, finding.prediction
        is_live = finding.role == "next" and prediction.cycle > job.past
        fresh = is_live and prediction.cycle not in job.held
        self._journal.prediction(share.engine, prediction, fresh=fresh)
        is_overtaken = self._journal.importing and prediction.cycle < share.requests[-1].cycle
        if not (is_overtaken or _is_backfilled(share, finding)):
            newest = None if finding.role == "late" else finding.newest()
            self._journal.post_prediction(share.engine, prediction, newest)

    def _judge(self, share: Share) -> None:
        """Apply the rules to one job's predictions. Only what holds at the end is raised."""
        alerts, engine, findings = self._alerts, share.engine, share.findings
        rule = self._policy.rule(engine.fleet)
        if findings and _is_backfilled(share, last := findings[-1]):
            self._journal.post_prediction(engine, last.prediction, last.newest())
        if share.refusal:
            label, newest = self._policy.label, share.job.newest
            data_quality.raise_unjudged(alerts, label, engine, newest, share.refusal)
            self._journal.outdate_prediction(engine)
            alerts.judge_low_rul(engine, findings, rule)
            if findings and _is_backfilled(share, findings[-1]):
                self._judge_refused(share, findings[-1].cycle, share.refusal)
        else:
            # First, since a recovery explains why `low_rul` clears.
            anomaly.judge(alerts, self._policy, engine, findings[-1])
            alerts.judge_low_rul(engine, findings, rule)
            data_quality.judge(alerts, self._policy, engine, findings)
            inherited.mark_judged(alerts, engine, ("low_rul", "anomaly", "data_quality"))

    def _judge_refused(self, share: Share, last: int, problem: Refusal) -> None:
        """The cycles after `last` would have been rejected, had this bundle been loaded then."""
        engine, enough = share.engine, data_quality.CRITICAL_REJECTIONS
        number = self._stored.nth_after(engine.id, engine.life, last, enough)
        if number is not None and number <= share.job.newest:
            anomaly.raise_unjudgeable(self._alerts, engine, problem, last)


def _is_backfilled(share: Share, finding: Finding) -> bool:
    """All such go on record, as after an import. Subscribers hear only where the engine stands."""
    return finding.role == "next" and finding.cycle <= share.job.past


def _is_low(finding: Finding) -> bool:
    """A calm late cycle changes no alert, so a long backlog need not keep those in memory."""
    return finding.prediction.lower < CLEAR_FACTOR * finding.prediction.threshold


class _Rows:
    """A round's predictions, turned from arrays into plain numbers all at once."""

    def __init__(
        self, policy: RulPolicy, issued: datetime, shares: Sequence[Share], results: Predictions
    ) -> None:
        self._results, self._cap = results, policy.manifest.cap
        self._issued, self._confidence = to_jsonable_python(issued), policy.settings.confidence
        self._bundle = policy.label
        by_share = [float(policy.rule(share.engine.fleet).threshold) for share in shares]
        thresholds = np.repeat(by_share, [len(share.requests) for share in shares])
        risks = results.risk(thresholds)
        columns = (results.rul, results.lower, results.upper, risks, thresholds, results.capped)
        self._fused = list(zip(*(column.tolist() for column in columns), strict=True))
        self._models = [(name, *bounds.T.tolist()) for name, bounds in results.models.items()]
        self._recovered = results.recovered_age.tolist()
        self._faulty = np.count_nonzero(results.faults, axis=1).tolist()
        self._drifts = results.drift.astype(np.float32)

    def finding(self, row: int, engine: Engine, request: Request) -> Finding:
        results, cycle, timing = self._results, request.cycle, request.timing
        rul, lower, upper, risk, threshold, capped = self._fused[row]
        outdated, models = engine.behind and request.role != "late", {}
        for name, ruls, lowers, uppers in self._models:
            models[name] = {"rul": ruls[row], "lower": lowers[row], "upper": uppers[row]}
        # A `Prediction`, field for field. Making one only to dump it takes three times as long.
        fields = {
            "fleet": engine.fleet,
            "engine": engine.name,
            "life": engine.life,
            "cycle": cycle,
            "rul": rul,
            "lower": lower,
            "upper": upper,
            "risk": risk,
            "threshold": threshold,
            "due": timing and self._due(timing, lower, rul, upper),
            "time": request.time,
            "issued": self._issued,
            "confidence": self._confidence,
            "capped": capped,
            "flags": results.flags[row],
            "bundle": self._bundle,
            "models": models,
            "revised": request.role == "revised",
            "outdated": outdated,
        }
        message = to_json(fields, inf_nan_mode="null").decode()
        prediction = Predicted(
            message, cycle, lower, upper, risk, threshold, self._confidence, capped, outdated
        )
        faults = results.faulty_sensors(row) if self._faulty[row] else {}
        since = engine.cycle(self._recovered[row]) if self._recovered[row] else None
        evidence, newest = partial(results.evidence, row), partial(self._newest, row, timing)
        return Finding(cycle, request.role, evidence, faults, prediction, since, newest)

    def _newest(self, row: int, timing: Timing | None) -> Newest:
        rul = self._fused[row][0]
        packed = timing and prospect.pack(timing, self._cap, rul, self._quantiles[row])
        return Newest(self._drifts[row].tobytes(), packed)

    @cached_property
    def _quantiles(self) -> NDArray[np.float32]:
        return prospect.quantiles_at_scores(self._results.distributions)

    def _due(
        self, timing: Timing, lower: float, rul: float, upper: float
    ) -> dict[str, datetime | None]:
        due = {}
        for name, cycles in ("earliest", lower), ("expected", rul), ("latest", upper):
            date = timing.date(cycles, self._cap)
            due[name] = None if date is None else datetime.fromtimestamp(date, UTC)
        return due
