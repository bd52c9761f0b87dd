// The drawings. Horizontal places are percentages, so that they fit any width.

import { svg } from "./dom.js";
import { count, intervalText, isNews, rulText, tone } from "./words.js";

const HEIGHT = 300;
const SENSOR_HEIGHT = 64;
const share = (value, whole) => `${((100 * Math.min(value, whole)) / whole).toFixed(2)}%`;

// An interval on a track from 0 to the cap, with the engine's threshold marked.
export function intervalBar(interval, engine, cap) {
  const [lower, upper] = [interval.lower, interval.upper].map((value) => Math.min(value, cap));
  const threshold = share(engine.threshold, cap);
  return svg.svg(
    { class: `bar ${tone(engine)}`, role: "img", "aria-label": intervalText(interval, cap) },
    svg.rect({ class: "track", y: 8, width: "100%", height: 4, rx: 2 }),
    svg.rect({ class: "span", x: share(lower, cap), y: 5, width: share(upper - lower, cap), height: 10, rx: 3 }),
    svg.line({ class: "mark", x1: threshold, x2: threshold, y1: 0, y2: 20 }),
    svg.circle({ cx: share(interval.rul, cap), cy: 10, r: 3.5 }),
  );
}

// A number of engines and its range, on a track from 0 to `most`.
export function countBar({ expected, lower, upper }, most, colour) {
  return svg.svg(
    { class: `bar ${colour}`, "aria-hidden": true },
    svg.rect({ class: "track", y: 8, width: "100%", height: 4, rx: 2 }),
    svg.rect({ class: "span", x: share(lower, most), y: 5, width: share(upper - lower, most), height: 10, rx: 3 }),
    svg.circle({ cx: share(expected, most), cy: 10, r: 3.5 }),
  );
}

export function driftBar(drift, widest) {
  const start = share(widest + Math.min(drift, 0), 2 * widest);
  return svg.svg(
    { class: "bar calm", "aria-hidden": true },
    svg.rect({ class: "span", x: start, y: 5, width: share(Math.abs(drift), 2 * widest), height: 10, rx: 2 }),
    svg.line({ class: "mark", x1: "50%", x2: "50%", y1: 0, y2: 20 }),
  );
}

// RUL over a life: its band, each model's own estimate, the thresholds, and where alerts were raised.
// `colour` is that of the newest point.
export function lifeChart({ history, changes, cap, threshold, critical }, models, colour) {
  const top = cap ?? Math.ceil(Math.max(1, ...history.map((point) => point.upper))); // its bundle may be gone
  const first = history[0].cycle;
  const length = Math.max(history.at(-1).cycle - first, 10);
  const x = (cycle) => share(cycle - first, length);
  const y = (value) => +(HEIGHT * (1 - Math.min(value, top) / top)).toFixed(1);
  const points = (read, from = history) =>
    from.filter((point) => read(point) !== undefined).map((point) => `${point.cycle - first},${y(read(point))}`);
  const level = (value, kind) => svg.line({ class: kind, x2: "100%", y1: y(value), y2: y(value) });
  const limit = (value, kind) => [
    level(value, `limit ${kind}`),
    svg.text({ class: kind, x: 6, y: y(value) - 6 }, `${kind} below ${count(value)}`),
  ];
  const band = [...points((p) => p.upper), ...points((p) => p.lower, [...history].reverse())];
  const newest = history.at(-1);
  const raised = changes
    .filter((a) => a.kind === "low_rul" && a.state === "raised" && a.cycle >= first && isNews(a, changes))
    .sort((a, b) => (a.severity === "critical") - (b.severity === "critical")); // red is drawn on top
  return svg.svg(
    { class: "life", height: HEIGHT, role: "img", "aria-label": "Remaining useful life by cycle" },
    [...ticks(0, 0.92 * top, 5), top].map((value) => [
      level(value, "grid"),
      svg.text({ class: "left", x: -8, y: y(value) + 4 }, count(value) + (value === cap ? "+" : "")),
    ]),
    ticks(first, first + length, innerWidth < 600 ? 4 : 8).map((cycle) =>
      svg.text({ class: "under", x: x(cycle), y: HEIGHT + 20 }, count(cycle)),
    ),
    svg.svg(
      { viewBox: `0 0 ${length} ${HEIGHT}`, preserveAspectRatio: "none" },
      svg.polygon({ class: "band", points: band.join(" ") }),
      models.map((name, index) =>
        svg.polyline({ class: `model model-${index}`, points: points((p) => p.models[name]?.rul).join(" ") }),
      ),
      svg.polyline({ class: "estimate", points: points((p) => p.rul).join(" ") }),
    ),
    threshold && limit(threshold, "warning"),
    critical < threshold && limit(critical, "critical"),
    svg.line({ class: "newest", x1: x(newest.cycle), x2: x(newest.cycle), y1: y(newest.lower), y2: y(newest.upper) }),
    svg.circle({ class: `end ${colour}`, cx: x(newest.cycle), cy: y(newest.rul), r: 4.5 }),
    raised.map((alert) => svg.circle({ class: `raised ${alert.severity}`, cx: x(alert.cycle), cy: y(alert.lower), r: 5.5 })),
    history.map((point) =>
      svg.line(
        { class: "hover", x1: x(point.cycle), x2: x(point.cycle), y2: HEIGHT },
        svg.title({}, `Cycle ${point.cycle}: ${rulText(point, cap)} (${intervalText(point, cap)})`),
      ),
    ),
  );
}

// A channel from `bottom` to `top`: the band between its lows and highs, broken where it was missing.
export function sensorChart({ name, low, high }, cycles, bottom, top) {
  const length = Math.max(cycles.at(-1) - cycles[0], 1);
  const y = (value) => (SENSOR_HEIGHT * (top > bottom ? (top - value) / (top - bottom) : 0.5)).toFixed(1);
  const point = (values) => (i) => `${cycles[i] - cycles[0]},${y(values[i])}`;
  const stretches = [[]];
  low.forEach((value, i) => (value === null ? stretches.push([]) : stretches.at(-1).push(i)));
  const outline = (stretch) => `M${[...stretch.map(point(high)), ...stretch.map(point(low)).reverse()].join(" ")}Z`;
  const path = (kind, chosen) => svg.path({ class: kind, d: stretches.filter(chosen).map(outline).join("") });
  const frame = { height: SENSOR_HEIGHT, viewBox: `0 0 ${length} ${SENSOR_HEIGHT}`, preserveAspectRatio: "none" };
  return svg.svg(
    { class: "sensor calm", role: "img", "aria-label": `${name} by cycle`, ...frame },
    path("line", (stretch) => stretch.length > 1),
    path("lone", (stretch) => stretch.length === 1),
  );
}

// Round whole numbers from `low` to `high`, about `most` of them or fewer.
function ticks(low, high, most) {
  const rough = Math.max((high - low) / most, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 2.5, 5, 10].map((m) => m * power).find((s) => s >= rough && Number.isInteger(s));
  const start = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - start + 1 }, (_, i) => (start + i) * step);
}
