"""What the web process answers. docs/web.md describes each route."""

import csv
import io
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
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from rulwatch_daemon.errors import StoreError, first_problem
from rulwatch_daemon.messages import AlertKind
from rulwatch_daemon.store import Store, read_store, reports
from rulwatch_daemon.web.config import Vitals, WebConfig
from rulwatch_daemon.web.detail import detail
from rulwatch_daemon.web.guard import guard, refusal
from rulwatch_daemon.web.outlook import OutlookQuery, outlook
from rulwatch_daemon.web.overview import Query, overview
from rulwatch_daemon.web.tables import csv_rows
from rulwatch_models.low_rul import Severity

STATIC = Path(__file__).with_name("static")


class Pages:
    def __init__(self, config: WebConfig, vitals: Vitals) -> None:
        self.config = config
        self.vitals = vitals
        self._reading = threading.Lock()

    def app(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/api/fleet", self.fleet),
                Route("/api/fleet.csv", self.export),
                Route("/api/engine", self.engine),
                Route("/api/outlook", self.outlook),
                Route("/healthz", self.health),
                Route("/metrics", self.metrics),
                Mount("/", StaticFiles(directory=STATIC, html=True)),
            ],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=partial(guard, self.config))],
            exception_handlers={ValidationError: _bad_query, StoreError: _bad_store},
        )

    def fleet(self, request: Request) -> Response:
        query = Query.model_validate(dict(request.query_params))
        with self._store() as store:
            return _json(overview(store, query))

    def export(self, request: Request) -> Response:
        query = Query.model_validate(dict(request.query_params))
        with self._store() as store:
            engines = overview(store, query).engines
        text = io.StringIO()
        csv.writer(text).writerows(csv_rows(engines))
        return Response(
            text.getvalue().encode("utf-8-sig"),  # without the mark, Excel garbles names
            media_type="text/csv",
            headers={"Content-Disposition": 'attachment; filename="fleet.csv"'},
        )

    def engine(self, request: Request) -> Response:
        fleet, name = (request.query_params.get(key, "") for key in ("fleet", "engine"))
        if not (fleet and name):
            return refusal(400, "give both fleet and engine")
        with self._store() as store:
            found = detail(store, fleet, name)
        return _json(found) if found else refusal(404, f"there is no engine {fleet}/{name}")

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
            text = self.vitals.metrics + _open_alerts(store)
        return Response(text, media_type="text/plain; version=0.0.4")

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


def _json(body: BaseModel) -> Response:
    return Response(body.model_dump_json(), media_type="application/json")


def _bad_query(_: Request, error: Exception) -> Response:
    assert isinstance(error, ValidationError)
    return refusal(400, first_problem(error))


def _bad_store(_: Request, error: Exception) -> Response:
    return refusal(503, str(error))
