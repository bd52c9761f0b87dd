"""What the web process answers. docs/web.md describes each route."""

import csv
import io
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from rulwatch_daemon import messages
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.errors import StoreError, first_problem
from rulwatch_daemon.messages import AlertKind
from rulwatch_daemon.store import Store, read_store, reports
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.journal import Journal
from rulwatch_daemon.web import commands
from rulwatch_daemon.web.config import Vitals, WebConfig
from rulwatch_daemon.web.detail import EngineQuery, detail
from rulwatch_daemon.web.guard import check_operator, guard, refusal
from rulwatch_daemon.web.outlook import OutlookQuery, outlook
from rulwatch_daemon.web.overview import Query, overview
from rulwatch_daemon.web.scorecard import ScoreQuery, metrics_text, scorecard
from rulwatch_daemon.web.sensors import SensorQuery, sensors
from rulwatch_daemon.web.tables import csv_rows
from rulwatch_models.low_rul import Severity

STATIC = Path(__file__).with_name("static")
PATIENCE, POLL = 10.0, 0.05  # seconds: how long to look for a command's response, and how often


class Pages:
    def __init__(self, config: WebConfig, vitals: Vitals, daemon: socket.socket) -> None:
        self.config = config
        self.vitals = vitals
        self._daemon = daemon
        self._reading = threading.Lock()

    def app(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/api/fleet", self.fleet),
                Route("/api/fleet.csv", self.export),
                Route("/api/engine", self.engine),
                Route("/api/outlook", self.outlook),
                Route("/api/scorecard", self.scorecard),
                Route("/api/sensors", self.sensors),
                Route("/api/ack", self.acknowledge, methods=["POST"]),
                Route("/healthz", self.health),
                Route("/metrics", self.metrics),
                Mount("/", StaticFiles(directory=STATIC, html=True)),
            ],
            middleware=[
                Middleware(BaseHTTPMiddleware, dispatch=partial(guard, self.config)),
                Middleware(GZipMiddleware, compresslevel=1),
            ],
            exception_handlers={
                HTTPException: _refused,
                ValidationError: _bad_query,
                StoreError: _bad_store,
            },
        )

    def fleet(self, request: Request) -> Response:
        query = Query.model_validate(dict(request.query_params))
        with self._store() as store:
            return _json(overview(store, query, self.vitals.problem()))

    def export(self, request: Request) -> Response:
        query = Query.model_validate(dict(request.query_params))
        with self._store() as store:
            engines = overview(store, query).engines
        text = io.StringIO()
        csv.writer(text).writerows(csv_rows(engines, self.vitals.problem()))
        return Response(
            text.getvalue().encode("utf-8-sig"),  # without the mark, Excel garbles names
            media_type="text/csv",
            headers={"Content-Disposition": 'attachment; filename="fleet.csv"'},
        )

    def engine(self, request: Request) -> Response:
        query = EngineQuery.model_validate(dict(request.query_params))
        with self._store() as store:
            engine = _find(store, query.fleet, query.engine)
            found = detail(
                store, engine, query.life, may_acknowledge=bool(self.config.operator_token)
            )
        return _json(found) if found else refusal(404, f"{engine} has no life {query.life}")

    def sensors(self, request: Request) -> Response:
        query = SensorQuery.model_validate(dict(request.query_params))
        with self._store() as store:
            return _json(sensors(store, _find(store, query.fleet, query.engine), query))

    async def acknowledge(self, request: Request) -> Response:
        check_operator(self.config, request)
        body = b""
        async for part in request.stream():
            body += part
            if len(body) > commands.MAX_BYTES:
                return refusal(413, f"a request is at most {commands.MAX_BYTES:,} bytes")
        ack = commands.AddressedAck.of(commands.AckRequest.model_validate_json(body))
        response = await run_in_threadpool(self._have_obeyed, ack)
        return _json(response, 200 if response.ok else 409)

    def scorecard(self, request: Request) -> Response:
        query = ScoreQuery.model_validate(dict(request.query_params))
        with self._store() as store:
            return _json(scorecard(store, query))

    def outlook(self, request: Request) -> Response:
        query = OutlookQuery.model_validate(dict(request.query_params))
        with self._store() as store:
            return _json(outlook(store, query, time.time()))

    async def health(self, _: Request) -> Response:
        problem = self.vitals.problem()
        body = {"ok": not problem, "name": self.config.name, "problem": problem}
        return JSONResponse(body, 503 if problem else 200)

    def metrics(self, _: Request) -> Response:
        with self._store() as store:
            text = self.vitals.metrics + _open_alerts(store) + metrics_text(store)
        return Response(text, media_type="text/plain; version=0.0.4")

    def _have_obeyed(self, ack: commands.AddressedAck) -> messages.Response:
        """Pass a command to the daemon, and wait until its response is on record."""
        with self._store() as store:
            _find(store, ack.fleet, ack.engine)
        try:
            commands.send(self._daemon, ack)
        except OSError:
            raise HTTPException(503, "the daemon takes no commands now; try again later") from None
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            time.sleep(POLL)
            with self._store() as store:
                if recorded := Journal(store).earlier_command(
                    ack.fleet, ack.engine, ack.command.id
                ):
                    return messages.Response.model_validate_json(recorded[1])
        why = self.vitals.problem() or "it is busy"
        raise HTTPException(
            504,
            f"the daemon has not confirmed it ({why}). It may yet: the alert will then show as "
            "acknowledged. Trying again is safe",
        )

    @contextmanager
    def _store(self) -> Iterator[Store]:
        """Reads never overlap or wait for a browser: either would let the store's log grow."""
        with self._reading, read_store(self.config.state) as store:
            yield store


def _open_alerts(store: Store) -> str:
    registry = CollectorRegistry()
    gauge = Gauge(
        "rulwatch_open_alerts",
        "Alerts raised or acknowledged, except those of replays",
        ["kind", "severity", "state"],
        registry=registry,
    )
    for labels in product(get_args(AlertKind), get_args(Severity), ["raised", "acknowledged"]):
        gauge.labels(*labels)
    for *labels, count in reports.count_open_alerts(store):
        gauge.labels(*labels).set(count)
    return generate_latest(registry).decode()


def _find(store: Store, fleet: str, name: str) -> Engine:
    if engine := Engines(store).find(fleet, name):
        return engine
    raise HTTPException(404, f"there is no engine {fleet}/{name}")


def _json(body: BaseModel, status: int = 200) -> Response:
    return Response(body.model_dump_json(), status, media_type="application/json")


def _refused(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return refusal(error.status_code, error.detail)


def _bad_query(_: Request, error: Exception) -> Response:
    assert isinstance(error, ValidationError)
    return refusal(400, first_problem(error))


def _bad_store(_: Request, error: Exception) -> Response:
    return refusal(503, str(error))
