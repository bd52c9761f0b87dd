// The fleet's view: which engines need a slot, and how soon.

import { intervalBar } from "./charts.js";
import { address, html, patch } from "./dom.js";
import { ago, alertBadge, count, intervalText, notes, notice, OUTDATED, percent, rulText, table, tone } from "./words.js";

export const PAGE = 50;

const GROUPS = {
  all: ["Engines", "being watched"],
  critical: ["Critical", "little life left, or an anomaly"],
  warning: ["Warning", "plan maintenance"],
  blind: ["Data problems", "silent, outdated, or in doubt"],
};

export function showFleet(overview, query) {
  const { offset, ...filters } = query;
  const byId = (id) => document.getElementById(id);
  document.title = "Fleet · rulwatch";
  patch(byId("counts"), Object.keys(GROUPS).map((group) => tile(group, overview.counts[group], filters)));
  const fleets = [...new Set(["", ...overview.fleets, query.fleet ?? ""])];
  patch(byId("fleet"), fleets.map((fleet) => html.option({ value: fleet }, fleet || "All fleets")));
  byId("fleet").value = query.fleet ?? "";
  byId("export").href = "api/fleet.csv?" + new URLSearchParams(filters);
  const listed = overview.engines.length > 0;
  patch(byId("engines"), listed ? [engines(overview), pager(overview, query)] : [nothing(overview)]);
}

function tile(group, number, filters) {
  const [title, meaning] = GROUPS[group];
  return html.a(
    {
      class: `card tile ${number && group !== "all" ? group : "plain"}`,
      href: address({ ...filters, show: group !== "all" && group }),
      "aria-current": group === (filters.show ?? "all") && "true",
    },
    html.span({}, title),
    html.strong({}, count(number)),
    html.small({}, meaning),
  );
}

function engines({ engines, cap, confidence, now }) {
  const columns = {
    Engine: "name",
    Fleet: "name muted",
    Cycle: "number muted",
    RUL: "number",
    [`${percent(confidence)} interval`]: "number",
    [`0 to ${count(cap)} cycles, with the threshold`]: "drawing",
    "Alerts and flags": "tags",
    "Last heard": "number muted",
  };
  const row = (engine) => {
    const { fleet } = engine;
    const link = html.a({ href: address({ fleet, engine: engine.engine }) }, engine.engine);
    return [link, fleet, ...figures(engine, cap, now), [engine.alerts.map(alertBadge), notes(engine)], ago(engine.heard, now)];
  };
  return table(columns, engines.map(row));
}

function figures(engine, cap, now) {
  const { prediction } = engine;
  if (!prediction) return ["", "", "", html.span({ class: "muted" }, "No prediction")];
  const [cycle, interval] = [count(prediction.cycle), intervalText(prediction, cap)];
  const headline = (text, title) => html.strong({ class: tone(engine), title }, text);
  if (!prediction.outdated) return [cycle, headline(rulText(prediction, cap)), interval, intervalBar(prediction, engine, cap)];
  const muted = (...text) => html.span({ class: "muted" }, text);
  return [cycle, headline("Outdated", OUTDATED), muted(`was ${interval}`), muted("Last predicted ", ago(prediction.issued, now))];
}

function pager({ engines, matching, bundle }, query) {
  const offset = Number(query.offset ?? 0);
  const end = offset + engines.length;
  const turn = (text, to) => html.a({ class: "button", href: address({ ...query, offset: to }) }, text);
  return html.footer(
    {},
    html.span({}, `${count(offset + 1)} to ${count(end)} of ${count(matching)}, the lowest lower bound first · bundle ${bundle}`),
    offset > 0 && turn("Previous", Math.max(offset - PAGE, 0)),
    end < matching && turn("Next", end),
  );
}

function nothing({ fleets }) {
  if (fleets.length) return notice("No engines match", html.a({ href: "#" }, "Show all engines"));
  return notice(
    "No engines yet",
    "An engine appears here as soon as its first cycle arrives over MQTT.",
    ["To try it out, stream a recorded file with ", html.code({}, "rulwatch replay FILE"), "."],
  );
}
