// How figures, alerts and flags read, in both views.

import { html } from "./dom.js";

const KINDS = { low_rul: "Low RUL", data_quality: "Data quality", anomaly: "Anomaly", silent: "Silent", scorecard: "Scorecard", damaged: "Damaged record" };
const FLAGS = {
  warming_up: "Few cycles have been seen so far.",
  joined_late: "The start of this life was not seen.",
  gap: "Some recent cycles are missing.",
  missing_sensor: "The newest cycle lacks a reading.",
  stuck_sensor: "A sensor keeps repeating one reading.",
  outlier: "A reading in the newest cycle was not believed.",
  beyond_training: "Older, or more worn, than any engine that the bundle was trained on.",
  shifted_sensor: "A sensor disagrees with the others, and was set aside.",
  recovered: "The engine came to read like new again, and is predicted afresh from there.",
};
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => `${+(100 * share).toFixed(1)}%`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// Bounds are rounded outwards, so that an interval never reads narrower than it is.
export const lowerText = ({ lower }, cap) => cycles(lower, cap, Math.floor);
export const upperText = ({ upper }, cap) => cycles(upper, cap, Math.ceil);
export const rulText = ({ rul }, cap) => cycles(rul, cap, Math.round);

export function intervalText(interval, cap) {
  const [lower, upper] = [lowerText(interval, cap), upperText(interval, cap)];
  return lower === upper ? lower : `${lower} to ${upper}`;
}

function cycles(value, cap, round) {
  return round(value) >= cap ? `${count(cap)} or more` : count(round(value));
}

export const clock = (moment) =>
  new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

// By the daemon's clock, since the browser's may be wrong.
export function ago(moment, now) {
  const seconds = (Date.parse(now) - Date.parse(moment)) / 1000;
  const [length, unit] = UNITS.find(([length]) => seconds >= length) ?? [];
  const text = seconds < 5 ? "just now" : `${Math.floor(seconds / length)} ${unit} ago`;
  return html.time({ datetime: moment, title: clock(moment) }, text);
}

// The class that colours an engine's figures. Outdated ones never look healthy.
export function tone({ alerts, prediction }) {
  return alerts.find((alert) => alert.kind === "low_rul")?.severity ?? (prediction?.outdated ? "blind" : "calm");
}

export function alertBadge({ kind, severity, state, detail, sensors }) {
  const faulty = Object.keys(sensors);
  const which = faulty.length > 3 ? `${faulty.length} sensors` : faulty.join(", ");
  const what = kind === "low_rul" ? sentence(severity) : KINDS[kind] + (which && `: ${which}`);
  const colour = kind === "low_rul" || severity === "critical" ? severity : "blind";
  const text = state === "raised" ? what : `${what}, ${state}`;
  return html.span({ class: `badge ${colour} ${state}`, title: sentence(detail) }, text);
}

export const OUTDATED = "Newer cycles have come that could not be predicted, so the engine may be far worse.";

export function notes({ status, stale, prediction }) {
  const note = (text, title) => html.span({ class: "note", title }, text);
  return [
    status !== "running" && note(status),
    stale && note("being judged again", "The bundle or a threshold has changed."),
    (prediction?.flags ?? []).map((flag) => note(flag.replaceAll("_", " "), FLAGS[flag])),
  ];
}

export function notice(title, ...paragraphs) {
  return html.div({ class: "notice" }, html.h2({}, title), paragraphs.map((text) => html.p({}, text)));
}

// `columns` maps each heading to the class of its cells.
export function table(columns, rows) {
  const classes = Object.values(columns);
  const headings = Object.keys(columns).map((text, i) => html.th({ class: classes[i] }, text));
  const row = (cells) => html.tr({}, cells.map((cell, i) => html.td({ class: classes[i] }, cell)));
  return html.div(
    { class: "scroll" },
    html.table({}, html.thead({}, html.tr({}, headings)), html.tbody({}, rows.map(row))),
  );
}
