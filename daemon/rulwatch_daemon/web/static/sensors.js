// An engine's readings over the life that is shown, a small chart for each channel.

import { turnBackIfPastEnd } from "./address.js";
import { getSeldom } from "./api.js";
import { sensorChart } from "./charts.js";
import { byId, html, patch } from "./dom.js";
import { count, pager } from "./words.js";

const PAGE = 12;

// A long life is slow to read, and only a correction changes its readings without a new cycle.
export function loadSensors({ fleet, engine, shown, lives, heard }, { search, offset }) {
  const query = { fleet, engine, life: shown, search: search?.slice(0, 300), offset, limit: PAGE };
  return getSeldom("api/sensors", query, [lives, heard]);
}

export function showSensors({ sensors, shown, life, doubt }, query) {
  const { cycles, channels, total, matching } = sensors;
  byId("sensors").hidden = total === 0;
  byId("sensor-search").hidden = total <= PAGE && !query.search;
  const missing = shown === life && doubt === "outdated" ? ". Cycles that were rejected since are not shown." : "";
  const span = total > 0 && ` channels, up to cycle ${count(cycles.at(-1))}${missing}`;
  const charts = html.div({ class: "charts" }, channels.map((one) => chart(one, cycles)));
  const none = html.p({ class: "legend" }, "No channel has such a name.");
  patch(byId("channels"), channels.length ? [charts, pager(query, channels.length, matching, PAGE, span)] : [none]);
  turnBackIfPastEnd(query, matching, PAGE);
}

function chart(series, cycles) {
  const reading = (value) => String(+value.toPrecision(6));
  const known = [...series.low, ...series.high].filter((value) => value !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const range = !known.length ? "no readings" : low === high ? `always ${reading(low)}` : `${reading(low)} to ${reading(high)}`;
  const latest = series.latest === null ? html.span({ class: "missing" }, "missing") : html.span({}, reading(series.latest));
  return html.figure(
    {},
    html.figcaption({}, html.strong({}, series.name), latest),
    sensorChart(series, cycles, low, high),
    html.small({}, range),
  );
}
