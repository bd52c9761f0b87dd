// One engine's view: how it came to stand where it does, and why.

import { driftBar, intervalBar, lifeChart } from "./charts.js";
import { html, patch } from "./dom.js";
import {
  ago, alertBadge, clock, count, intervalText, lowerText, notes, notice, OUTDATED, percent,
  rulText, sentence, table, tone,
} from "./words.js";

const SENSORS = 6;

export function showEngine(engine, back) {
  const { prediction } = engine;
  document.title = `${engine.fleet}/${engine.engine} · rulwatch`;
  const body = prediction
    ? [figures(engine), life(engine), html.div({ class: "pair" }, sensors(engine), html.div({}, models(engine), alerts(engine)))]
    : [html.section({ class: "card" }, notice("No prediction", whyNone(engine))), alerts(engine)];
  patch(document.getElementById("engine-view"), [heading(engine, back), ...outdated(engine), ...body]);
}

function heading(engine, back) {
  return html.div(
    { class: "heading" },
    html.a({ href: back }, "← Back to the fleet"),
    html.h1({}, html.span({ class: "muted" }, engine.fleet, " / "), engine.engine),
    html.span({ class: "tags" }, engine.alerts.map(alertBadge), notes(engine)),
  );
}

function outdated({ prediction, now }) {
  if (!prediction?.outdated) return [];
  const since = [`These figures are for cycle ${count(prediction.cycle)}, predicted `, ago(prediction.issued, now), ". "];
  return [html.p({ class: "card outdated" }, html.strong({}, "Outdated. "), since, OUTDATED)];
}

function whyNone({ status }) {
  const left = status === "retired" || status === "moved";
  return left ? `This engine has ${status}.` : "No usable cycle of this life has arrived yet.";
}

function figures(engine) {
  const { prediction, cap } = engine;
  const tile = (title, colour, figure, meaning) =>
    html.div({ class: `card tile ${colour}` }, html.span({}, title), html.strong({}, figure), html.small({}, meaning));
  const interval = `${percent(prediction.confidence)} interval: ${intervalText(prediction, cap)}`;
  const [rul, lower] = [rulText(prediction, cap), lowerText(prediction, cap)];
  const limit = `alerts below ${count(engine.threshold)}`;
  const risk = prediction.risk === null ? "" : `; risk ${prediction.risk < 0.01 ? "under 1%" : percent(prediction.risk)}`;
  const left = prediction.outdated
    ? [tile("Cycles left (RUL)", tone(engine), "Outdated", `was ${rul}`), tile("Lower bound", tone(engine), "Outdated", `was ${lower}; ${limit}`)]
    : [tile("Cycles left (RUL)", "plain", rul, interval), tile("Lower bound", tone(engine), lower, limit + risk)];
  return html.div(
    { class: "tiles" },
    left,
    tile("Cycle", "plain", count(prediction.cycle), `in life ${engine.life}`),
    tile("Last heard", "plain", ago(engine.heard, engine.now), clock(engine.heard)),
  );
}

function life(engine) {
  const all = Object.keys(engine.prediction.models);
  const names = all.length > 1 ? all : []; // a lone model's line is the estimate itself
  const key = (kind, text) => html.span({ class: `key ${kind}` }, text);
  const legend = [
    key("estimate", "estimate"),
    key("band", `${percent(engine.prediction.confidence)} interval`),
    names.map((name, index) => key(`model-${index}`, name)),
    engine.changes.some((alert) => alert.kind === "low_rul") && key("dot warning", "alert raised"),
  ];
  return card("Remaining useful life, by cycle", legend, html.div({ class: "plot" }, lifeChart(engine, names)));
}

function sensors({ drift }) {
  const widest = Math.max(1, ...drift.map((one) => Math.abs(one.drift)));
  const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(1);
  const rows = drift.slice(0, SENSORS).map((one) => [one.sensor, driftBar(one.drift, widest), signed(one.drift)]);
  const columns = { Sensor: "name", "From this engine's own baseline": "drawing", Drift: "number" };
  return card("Sensors that drifted most", "in standard deviations", table(columns, rows));
}

function models(engine) {
  const { prediction, cap } = engine;
  const rows = Object.entries(prediction.models).map(([name, own]) => [
    name, rulText(own, cap), intervalText(own, cap), intervalBar(own, engine, cap),
  ]);
  const columns = { Model: "name", RUL: "number", Interval: "number", "": "drawing" };
  return card("Models", `bundle ${prediction.bundle}`, table(columns, rows));
}

function alerts({ changes, now }) {
  const rows = changes.map((alert) => [
    alertBadge(alert),
    [sentence(alert.detail), signature(alert)],
    alert.cycle && count(alert.cycle),
    ago(alert.issued, now),
  ]);
  const columns = { Alert: "", What: "prose", Cycle: "number muted", When: "number muted" };
  return card("Alerts", "", rows.length ? table(columns, rows) : html.p({ class: "muted" }, "None in this life."));
}

function signature({ by, note }) {
  return html.div({ class: "muted" }, by && `by ${by} `, note && html.q({}, note));
}

function card(title, aside, content) {
  const top = html.div({ class: "toolbar" }, html.h2({}, title), html.small({}, aside));
  return html.section({ class: "card" }, top, content);
}
