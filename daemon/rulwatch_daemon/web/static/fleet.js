// The fleet's view: which engines need a slot, and how soon.

import { address, turnBackIfPastEnd } from "./address.js";
import { get, parameters } from "./api.js";
import { intervalBar } from "./charts.js";
import { byId, html, patch } from "./dom.js";
import { missedRemark, objectionRemarks } from "./verdicts.js";
import {
  ago, alertBadge, count, dueDate, headline, intervalText, isOld, muted, notes, notice, offerFleets, pager, percent, table,
} from "./words.js";

const PAGE = 50;

const GROUPS = {
  all: ["Engines", "in service"],
  critical: ["Critical", "act now"],
  warning: ["Warning", "plan maintenance, or a check"],
  blind: ["Data problems", "silent, outdated, or faulty data"],
};

const filtersOf = ({ fleet, search, show }) => ({ fleet, search, show });

export const load = (query) => get("api/fleet", { ...filtersOf(query), offset: query.offset, limit: PAGE });

export function show(overview, query) {
  const advice = "Open an engine to acknowledge it.";
  const verdicts = [objectionRemarks(overview), missedRemark(overview.missed, overview.missed_failures, { advice })];
  const order = `, the most urgent first · bundle ${overview.bundle ?? "none"}`;
  const list = overview.engines.length
    ? [engines(overview), pager(query, overview.engines.length, overview.matching, PAGE, order)]
    : [nothing(overview)];
  draw(overview, verdicts, list, query);
  turnBackIfPastEnd(query, overview.matching, PAGE);
}

export const showInstead = (notice, query) => draw({ counts: {} }, [], [notice], query);

function draw({ counts, fleets }, verdicts, list, query) {
  const filters = filtersOf(query);
  document.title = "Fleet · rulwatch";
  patch(byId("counts"), Object.keys(GROUPS).map((group) => tile(group, counts[group], filters)));
  patch(byId("verdicts"), verdicts);
  offerFleets(byId("fleet"), fleets, query);
  byId("export").href = `api/fleet.csv?${parameters(filters)}`;
  patch(byId("engines"), list);
}

function tile(group, number, filters) {
  const [title, meaning] = GROUPS[group];
  return html.a(
    {
      class: `card tile ${number && group !== "all" ? group : "plain"}`,
      href: address({ ...filters, show: group !== "all" && group }),
      "aria-current": group === (filters.show ?? "all") && "true",
      "data-key": `group ${group}`,
    },
    html.span({}, title),
    html.strong({}, number === undefined ? "?" : count(number)),
    html.small({}, meaning),
  );
}

function engines({ engines, bundle, cap, confidence, now }) {
  const predictions = cap && {
    "Cycles left (RUL)": "number rul",
    [`${percent(confidence)} interval`]: "number interval",
    [`0 to ${count(cap)} cycles`]: "drawing",
    "Earliest due": "number due labelled",
  };
  const columns = {
    Engine: "name engine",
    Fleet: "name muted fleet",
    Cycle: "number muted cycle labelled",
    ...predictions,
    "Alerts and flags": "tags",
    "As of": "number muted age labelled",
  };
  const row = (engine) => {
    const href = address({ fleet: engine.fleet, engine: engine.engine });
    const cycle = engine.prediction?.cycle ?? engine.cycle;
    return [
      html.a({ href, "data-key": href }, engine.engine),
      engine.fleet,
      cycle !== null && count(cycle),
      ...(cap ? figures(engine, cap, now) : []),
      [engine.alerts.map(alertBadge), notes(engine)],
      engine.as_of && ago(engine.as_of, now),
    ];
  };
  const task = bundle === "none" ? "records, and does not judge the readings" : "watches for anomalies";
  const legend = cap
    ? "RUL is remaining useful life, in cycles. A figure with a question mark is in doubt."
    : `No bundle predicts remaining useful life here: the daemon only ${task}. An engine without an alert may still be near failure.`;
  return html.div({}, html.p({ class: "legend" }, legend), table(columns, engines.map(row)));
}

function figures(engine, cap, now) {
  const { prediction } = engine;
  if (!prediction) return [muted("No prediction"), null, null, null];
  const interval = intervalText(prediction, cap);
  const due = prediction.due?.earliest && dueDate(prediction.due.earliest, now);
  if (isOld(engine)) return [headline(engine, cap), muted(`was ${interval}`), null, due && muted("was ", due)];
  const marked = due && html.span({ class: !engine.doubt && "undoubted" }, due, engine.doubt && "?");
  return [headline(engine, cap), interval, intervalBar(prediction, engine, cap), marked];
}

function nothing({ fleets }) {
  if (fleets.length) return notice("No engines match", html.a({ href: "#", "data-key": "all" }, "Show all engines"));
  return notice(
    "No engines yet",
    "An engine appears here as soon as its first cycle arrives over MQTT.",
    ["To try it out, stream a recorded file with ", html.code({}, "rulwatch replay FILE"), "."],
  );
}
