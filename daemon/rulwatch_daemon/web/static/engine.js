// One engine's view: how it came to stand where it does, and why.

import { address } from "./address.js";
import { alertHistory, openAlerts } from "./alerts.js";
import { get } from "./api.js";
import { driftBar, intervalBar, lifeChart } from "./charts.js";
import { byId, html, patch } from "./dom.js";
import { lifeStory, livesTable } from "./lives.js";
import { backToFleet } from "./places.js";
import { loadSensors, showSensors } from "./sensors.js";
import { objectionRemarks } from "./verdicts.js";
import {
  ago, alertBadge, card, clock, count, doubtText, dueDate, engineLink, FINDINGS, FLAGS, headline, intervalText, isOld,
  lowerText, notes, percent, remark, rulText, sentence, signed, table, tile, tone,
} from "./words.js";

const SENSORS = 6;

export async function load(query) {
  const engine = await get("api/engine", { fleet: query.fleet, engine: query.engine, life: query.life });
  return { ...engine, sensors: await loadSensors(engine, query) };
}

export function show(engine, query) {
  const isCurrent = engine.shown === engine.life;
  const prediction = isCurrent && engine.prediction;
  document.title = `${engine.fleet}/${engine.engine} · rulwatch`;
  patch(byId("engine"), [
    heading(engine),
    moved(engine),
    prediction && objectionRemarks({ ...engine, bundle: prediction.bundle }),
    isCurrent ? [caveat(engine), figures(engine), openAlerts(engine), flags(engine)] : earlier(engine),
    engine.history.length > 0 && life(engine, prediction),
  ]);
  showSensors(engine, query);
  patch(byId("record"), [
    prediction ? html.div({ class: "pair" }, drift(engine), models(engine)) : isCurrent && drift(engine),
    engine.status !== "moved" && alertHistory(engine),
    engine.lives.length > 1 && livesTable(engine),
  ]);
}

export function showInstead(notice) {
  document.title = "rulwatch";
  patch(byId("engine"), [html.section({ class: "card", tabindex: -1, "data-key": "start" }, notice)]);
  byId("sensors").hidden = true;
  patch(byId("record"), []);
}

function heading(engine) {
  return html.div(
    { class: "heading" },
    backToFleet(),
    html.h1({ tabindex: -1, "data-key": "start" }, html.span({ class: "muted" }, engine.fleet, " / "), engine.engine),
    html.span({ class: "tags" }, engine.alerts.map(alertBadge), notes(engine)),
    engine.status !== "moved" && html.p({ class: "muted" }, lifeStory(engine)),
  );
}

function moved({ status, moved_to: to }) {
  if (!to) return status === "moved" && remark("plain", "Moved", "This engine has moved, and is no longer on record.");
  const who = status === "moved" ? "This engine, with its life and its alerts," : "An earlier engine of this name";
  return remark(to.alerts.length ? tone(to) : "plain", "Moved", `${who} is now `, engineLink({ fleet: to.fleet, engine: to.engine }), ". ", to.alerts.map(alertBadge));
}

function earlier({ fleet, engine, life, shown }) {
  const link = html.a({ href: address({ fleet, engine }), "data-key": "current" }, `Show the current one, life ${life}`);
  return remark("plain", "An earlier life", `All below is of life ${shown}. `, link, ".");
}

// Why there is no figure, or why not to rely on it.
function caveat(engine) {
  const { prediction, doubt, status, cap, cycle, as_of, now } = engine;
  if (status === "moved") return null;
  if (status === "retired") return remark("plain", "Retired", "This engine is no longer watched.");
  if (prediction) {
    const since = [`These figures are for cycle ${count(prediction.cycle)}, from `, ago(as_of ?? prediction.issued, now), ". "];
    return doubt && !FINDINGS[doubt] && remark("blind", isOld(engine) ? sentence(doubt) : "In doubt", since, doubtText(doubt));
  }
  if (!cap) return remark("plain", "No prediction", "The daemon has no bundle that predicts remaining useful life.");
  const why = cycle === null ? "No usable cycle of this life has arrived yet." : "Its cycles have not been predicted.";
  return remark("plain", "No prediction", why);
}

function figures(engine) {
  const { prediction, as_of, heard, now } = engine;
  if (engine.status === "moved") return null;
  const cycle = prediction?.cycle ?? engine.cycle;
  const age = as_of && ["as of ", ago(as_of, now)];
  return html.div(
    { class: "tiles" },
    prediction && predicted(engine),
    cycle !== null && tile("Cycle", html.strong({}, count(cycle)), [age, prediction && ["; last heard ", ago(heard, now)]]),
    !prediction && tile("Last heard", html.strong({}, ago(heard, now)), clock(heard)),
  );
}

function predicted(engine) {
  const { prediction, cap, now } = engine;
  const { due, risk, confidence } = prediction;
  const [lower, limit] = [lowerText(prediction, cap), `alerts below ${count(engine.threshold)}`];
  const earliest = due?.earliest && dueDate(due.earliest, now);
  const figure = (text) => headline(engine, cap, text);
  if (isOld(engine)) {
    return [
      tile("Cycles left (RUL)", figure(), `was ${rulText(prediction, cap)}`),
      tile("Lower bound", figure(), `was ${lower}; ${limit}`),
      tile("Earliest due", figure(), earliest ? ["was ", earliest] : "there was no date"),
    ];
  }
  const chance = risk === null ? "" : `; risk ${risk < 0.01 ? "under 1%" : percent(risk)}`;
  const later = (name) => (due[name] ? [`${name} `, dueDate(due[name], now)] : `no ${name} date`);
  const whyNone = prediction.lower >= cap ? "too far off to tell" : "its pace is not known yet";
  return [
    tile("Cycles left (RUL)", figure(), `${percent(confidence)} interval: ${intervalText(prediction, cap)}`),
    tile("Lower bound", figure(lower), limit + chance),
    earliest
      ? tile("Earliest due", figure(earliest), [later("expected"), due.expected && !due.latest && " or later", "; ", later("latest")])
      : tile("Earliest due", html.strong({ class: "cleared" }, "No date"), whyNone),
  ];
}

// In full, since a phone cannot point at a label.
function flags({ prediction }) {
  const explained = (prediction?.flags ?? []).map((flag) => FLAGS[flag]).filter(Boolean);
  return explained.length > 0 && remark("plain", "Flags", explained.join(" "));
}

function life(engine, prediction) {
  const all = Object.keys(engine.history.at(-1).models);
  const names = all.length > 1 ? all : []; // a lone model's line is the estimate itself
  const key = (kind, text) => html.span({ class: `key ${kind}` }, text);
  const legend = [
    key("estimate", "estimate"),
    key("band", prediction ? `${percent(prediction.confidence)} interval` : "interval"),
    names.map((name, index) => key(`model-${index}`, name)),
    engine.changes.some((alert) => alert.kind === "low_rul") && key("dot warning", "alert raised"),
  ];
  const chart = lifeChart(engine, names, prediction ? tone(engine) : "cleared");
  return card("Remaining useful life, by cycle", legend, html.div({ class: `plot ${prediction && engine.doubt ? "doubted" : ""}` }, chart));
}

function drift({ drift }) {
  const widest = Math.max(1, ...drift.map((one) => Math.abs(one.drift)));
  const rows = drift.slice(0, SENSORS).map((one) => [one.sensor, driftBar(one.drift, widest), signed(one.drift)]);
  const columns = { Sensor: "name", "From its own baseline": "drawing", Drift: "number" };
  return rows.length > 0 && card("Sensors that drifted most", "in standard deviations", table(columns, rows));
}

function models(engine) {
  const { prediction, cap } = engine;
  const was = isOld(engine) ? "was " : "";
  const rows = Object.entries(prediction.models).map(([name, own]) => [
    name, was + rulText(own, cap), intervalText(own, cap), intervalBar(own, engine, cap),
  ]);
  const columns = { Model: "name", RUL: "number", Interval: "number", "": "drawing spare" };
  return card("Models", `bundle ${prediction.bundle}`, table(columns, rows));
}
