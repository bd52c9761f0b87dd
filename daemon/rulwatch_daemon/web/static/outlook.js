// The outlook: how many engines will need replacing in each coming week or month.

import { address } from "./address.js";
import { getSeldom } from "./api.js";
import { countBar } from "./charts.js";
import { byId, html, patch } from "./dom.js";
import { objectionRemarks } from "./verdicts.js";
import { card, count, day, engineLink, notice, offerFleets, percent, remark, replayHint, sentence, table, tile } from "./words.js";

const LEFT_OUT = {
  no_prediction: "not predicted",
  no_pace: "without dates",
  stopped: "parked or idle",
};
const DOUBTFUL = {
  outdated: "outdated",
  overdue: "past the expected date",
  alerted: "with another alert",
  objected: "under an objection",
  stale: "being judged again",
};

export const load = ({ fleet, by }) => getSeldom("api/outlook", { fleet, by });

export function show(outlook, query) {
  const { cap, counted, left_out, fleets } = outlook;
  let content;
  if (!cap) content = [nothing("No bundle predicts remaining useful life here.")];
  else if (!counted && !total(left_out)) content = [nothing("No engines are being watched here.", replayHint(fleets, query))];
  else content = [objectionRemarks(outlook), urgent(outlook), tiles(outlook), periods(outlook), leftOut(outlook)];
  draw(content, query, fleets);
}

export const showInstead = (notice, query) => draw([html.section({ class: "card" }, notice)], query);

function draw(content, query, fleets) {
  document.title = "Outlook · rulwatch";
  offerFleets(byId("outlook-fleet"), fleets, query);
  byId("outlook-by").value = query.by ?? "week";
  patch(byId("outlook"), content);
}

const nothing = (...why) => html.section({ class: "card" }, notice("No outlook", ...why));
const total = (counts) => Object.values(counts).reduce((sum, number) => sum + number, 0);

function urgent({ left_out_low_rul: low }) {
  const title = `Not counted: ${count(low)} ${low === 1 ? "engine" : "engines"} near failure`;
  return low > 0 && remark("critical", title, "See those left out, below.");
}

function tiles({ counted, horizon, now, left_out, doubtful }) {
  const group = (title, counts, words) => {
    const parts = Object.keys(words).filter((key) => counts[key]).map((key) => `${count(counts[key])} ${words[key]}`);
    return tile(title, html.strong({ class: total(counts) > 0 && "blind" }, count(total(counts))), parts.join(", "));
  };
  const sight = horizon && Date.parse(horizon) > Date.parse(now) ? day(horizon) : "No date";
  return html.div(
    { class: "tiles" },
    tile("Counted", html.strong({}, count(counted)), "engines with due dates"),
    tile("The bundle sees to", html.strong({}, sight), counted > 0 && "later counts may be too low"),
    group("Left out", left_out, LEFT_OUT),
    group("Counted with doubt", doubtful, DOUBTFUL),
  );
}

function periods({ periods, by, confidence, objections, bundle }) {
  if (!periods.length) return nothing("No running engine has due dates. An engine gets them once its cycles span a week or so, by their own times or by when they arrive.");
  const most = Math.max(1, ...periods.map((one) => one.engines.upper));
  const style = by === "week" ? { dateStyle: "medium" } : { month: "short", year: "numeric" };
  const row = ({ start, engines, cumulative, unseen }) => {
    const isInDoubt = objections.length > 0 || unseen > 0;
    const colour = isInDoubt ? "blind" : "calm";
    const figure = ({ expected, lower, upper }) => [
      html.strong({ class: `${colour} ${isInDoubt ? "" : "undoubted"}` }, count(expected), isInDoubt && "?"),
      " ",
      html.small({ class: "range" }, lower === upper ? count(lower) : `${count(lower)} to ${count(upper)}`),
    ];
    return [
      [
        html.time({ datetime: start }, new Date(start).toLocaleDateString(undefined, { ...style, timeZone: "UTC" })),
        unseen > 0 && html.div({}, html.small({}, `${count(unseen)} out of sight`)),
      ],
      figure(engines),
      countBar(engines, most, colour),
      figure(cumulative),
    ];
  };
  const columns = {
    [by === "week" ? "Week from" : "Month"]: "",
    [`That ${by}`]: "number",
    [`0 to ${count(most)} engines`]: "drawing wide spare",
    "From now": "number",
  };
  const legend = html.p(
    { class: "legend" },
    `The expected number, and its ${percent(confidence)} range, if each engine keeps its pace. The first row has the overdue ones too. `,
    "Order spares by the last column, and earlier if you replace at the alert. Engines out of sight may add to a count.",
  );
  return card("Engines that reach the end of their lives", `bundle ${bundle}`, [table(columns, periods.map(row), "periods"), legend]);
}

function leftOut({ left_out, left_out_engines: engines, fleet }) {
  const row = (one) => [
    engineLink(one),
    sentence(LEFT_OUT[one.reason]),
    one.low_rul && html.strong({ class: one.low_rul }, sentence(one.low_rul)),
  ];
  const rest = total(left_out) - engines.length;
  const more = html.p({ class: "legend" }, `And ${count(rest)} more. `, html.a({ href: address({ fleet }) }, "Show all engines"));
  const content = [table({ Engine: "name", Why: "", Alert: "" }, engines.map(row), "stacked"), rest > 0 && more];
  return engines.length > 0 && card("Left out", "in no count above, and they may be about to fail", content);
}
