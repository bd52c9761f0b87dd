// How figures, alerts and flags read, in every view.

import { address } from "./address.js";
import { html, patch } from "./dom.js";

export const FINDINGS = {
  too_optimistic: {
    title: "Too optimistic",
    colour: "critical",
    meaning: "Engines fail early more often than chance allows. Do not rely on this bundle's figures or dates.",
  },
  too_pessimistic: {
    title: "Too pessimistic",
    colour: "warning",
    meaning: "Engines outlive their intervals more often than chance allows, so this bundle's dates may be too early.",
  },
};
const DOUBTS = {
  outdated: "Newer cycles have come that could not be predicted, so the engine may be far worse.",
  silent: "The engine has not reported since, so it may be far worse.",
  stale: "The bundle or a threshold has changed, and the engine is still to be judged again.",
};
export const FLAGS = {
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
export const percent = (share, digits = 1) => `${+(100 * share).toFixed(digits)}%`;
export const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(1);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const spaced = (name) => name.replaceAll("_", " ");
export const muted = (...text) => html.span({ class: "muted" }, text);

// Bounds are rounded outwards, so that an interval never reads narrower than it is.
export const lowerText = ({ lower }, cap) => cycles(lower, cap, Math.floor);
export const upperText = ({ upper }, cap) => cycles(upper, cap, Math.ceil);
export const rulText = ({ rul }, cap) => cycles(rul, cap, Math.round);

export function intervalText(interval, cap) {
  const [lower, upper] = [lowerText(interval, cap), upperText(interval, cap)];
  return lower === upper ? lower : `${lower} to ${upper}`;
}

function cycles(value, cap, round) {
  return cap && round(value) >= cap ? `${count(cap)} or more` : count(round(value));
}

export const clock = (moment) =>
  new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const day = (moment) => new Date(moment).toLocaleDateString(undefined, { dateStyle: "medium" });

// With the hour if it is near. A date that has gone by must not read like one still to come.
export function dueDate(moment, now) {
  const left = Date.parse(moment) - Date.parse(now);
  const near = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  const text = Math.abs(left) < 2 * 86400e3 ? new Date(moment).toLocaleString(undefined, near) : day(moment);
  const passed = left < 0 && [" ", html.span({ class: "passed" }, "passed")];
  return [html.time({ datetime: moment, title: clock(moment) }, text), passed];
}

// By the daemon's clock, since the browser's may be wrong.
export function ago(moment, now) {
  const seconds = (Date.parse(now) - Date.parse(moment)) / 1000;
  const [length, unit] = UNITS.find(([length]) => seconds >= length) ?? [];
  const text = seconds < 5 ? "just now" : `${Math.floor(seconds / length)} ${unit} ago`;
  return html.time({ datetime: moment, title: clock(moment) }, text);
}

// The class that colours an engine's figures. Doubtful ones never look healthy.
export function tone({ alerts, doubt }) {
  return alerts.find((alert) => alert.kind === "low_rul")?.severity ?? (doubt ? "blind" : "calm");
}

export const isOld = ({ doubt }) => doubt === "outdated" || doubt === "silent";
export const doubtText = (doubt) => DOUBTS[doubt] ?? FINDINGS[doubt]?.meaning ?? `See its ${spaced(doubt)} alert before relying on them.`;

// The RUL, or another of an engine's figures. An old one gives way to a word; a doubtful one gets a "?".
export function headline(engine, cap, figure = rulText(engine.prediction, cap)) {
  const { doubt } = engine;
  const text = isOld(engine) ? sentence(doubt) : [figure, doubt && "?"];
  return html.strong({ class: `${tone(engine)} ${doubt ? "" : "undoubted"}`, title: doubt && doubtText(doubt) }, text);
}

export function colourOf({ kind, severity }) {
  return severity === "critical" || ["low_rul", "anomaly", "scorecard"].includes(kind) ? severity : "blind";
}

export function alertBadge(alert) {
  const { kind, severity, state, detail, sensors } = alert;
  const faulty = Object.keys(sensors);
  const which = faulty.length > 3 ? `${faulty.length} sensors` : faulty.join(", ");
  // The severity is in words too, for those who cannot tell the colours apart.
  const other = sentence(spaced(kind)) + (which && `: ${which}`) + (severity === "critical" ? ", critical" : "");
  const what = kind === "low_rul" ? sentence(severity) : other;
  const text = state === "raised" ? what : `${what}, ${state}`;
  return html.span({ class: `badge ${colourOf(alert)} ${state}`, title: sentence(detail) }, text);
}

// A move, or a new list of faulty sensors, revises an alert without raising or acknowledging it again.
export function isNews(alert, changes) {
  const before = changes.find((one) => one.id === alert.id && one.revision < alert.revision);
  return !before || before.state !== alert.state || before.severity !== alert.severity;
}

export function signature({ by, note }) {
  return (by || note) && html.div({ class: "muted" }, by && `by ${by} `, note && html.q({}, note));
}

export function notes({ status, stale, prediction }) {
  const note = (text, title) => html.span({ class: "note", title }, text);
  return [
    status !== "running" && note(status),
    stale && note("being judged again", DOUBTS.stale),
    (prediction?.flags ?? []).map((flag) => note(spaced(flag), FLAGS[flag])),
  ];
}

export function notice(title, ...paragraphs) {
  return html.div({ class: "notice" }, html.h2({}, title), paragraphs.filter(Boolean).map((text) => html.p({}, text)));
}

export const remark = (colour, title, ...text) => html.p({ class: `card remark ${colour}` }, html.strong({}, `${title}. `), text);

export function tile(title, figure, meaning) {
  return html.div({ class: "card tile plain" }, html.span({}, title), figure, html.small({}, meaning));
}

export function engineLink({ fleet, engine, life }) {
  const href = address({ fleet, engine, life });
  return html.a({ href, "data-key": href }, `${fleet} / ${engine}`);
}

// Without `fleets`, as when there is no answer, those that were offered stay.
export function offerFleets(select, fleets, { fleet = "" }) {
  const names = fleets ?? [...select.options].map((option) => option.value);
  patch(select, [...new Set(["", ...names, fleet])].map((name) => html.option({ value: name }, name || "All fleets")));
  select.value = fleet;
}

// The outlook and the scorecard of all fleets leave replays out.
export function replayHint(fleets, query) {
  const fleet = !query.fleet && fleets.find((name) => name.startsWith("replay-"));
  return fleet && ["A replay counts only if you choose it: ", html.a({ href: address({ ...query, fleet }) }, fleet)];
}

export function card(title, aside, content) {
  const top = html.div({ class: "toolbar" }, html.h2({}, title), html.small({}, aside));
  return html.section({ class: "card" }, top, content);
}

// `columns` maps each heading to the class of its cells. On a phone, a cell of the class `labelled`
// shows its own heading.
export function table(columns, rows, kind) {
  const [titles, classes] = [Object.keys(columns), Object.values(columns)];
  const headings = titles.map((text, i) => html.th({ class: classes[i] }, text));
  const row = (cells) => html.tr({}, cells.map((cell, i) => html.td({ class: classes[i], "data-title": titles[i] }, cell)));
  return html.div(
    { class: "scroll" },
    html.table({ class: kind }, html.thead({}, html.tr({}, headings)), html.tbody({}, rows.map(row))),
  );
}

// The foot of a list that shows `shown` of `matching`, and `size` to a page.
export function pager(query, shown, matching, size, remark) {
  const offset = Number(query.offset ?? 0);
  const turn = (text, to) => html.a({ class: "button", href: address({ ...query, offset: to }), "data-key": text }, text);
  return html.footer(
    {},
    html.span({}, `${count(offset + 1)} to ${count(offset + shown)} of ${count(matching)}`, remark),
    offset > 0 && turn("Previous", Math.max(offset - size, 0)),
    offset + shown < matching && turn("Next", offset + shown),
  );
}
