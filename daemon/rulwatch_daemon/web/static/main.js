// Keeps the view that the address names up to date, and says so when it cannot.

import { address, changeQuery, currentQuery } from "./address.js";
import { get } from "./api.js";
import { byId, html, keepingFocus, patch } from "./dom.js";
import * as engine from "./engine.js";
import * as fleet from "./fleet.js";
import * as outlook from "./outlook.js";
import { backToFleet, notePlace, takePlace } from "./places.js";
import * as scorecard from "./scorecard.js";
import { clock, notice, sentence } from "./words.js";

// To add a view NAME, give index.html a <main id="NAME-view"> and a link with data-view="NAME", and
// list here a module with `load(query)`, `show(data, query)` and `showInstead(notice, query)`.
const VIEWS = { fleet, engine, outlook, scorecard };
const REFRESH = 2000; // milliseconds

let round = 0;
let timer;
let last; // the latest answer: the address that it was for, its data, and when it came

// An engine's view needs an engine.
const viewOf = ({ engine, view }) => (engine ? "engine" : Object.hasOwn(VIEWS, view) && view !== "engine" ? view : "fleet");

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const query = currentQuery();
  const name = viewOf(query);
  const [health, answer] = await Promise.allSettled([get("healthz"), VIEWS[name].load(query)]);
  if (mine !== round) return; // the address has changed since
  timer = setTimeout(refresh, REFRESH);

  const error = answer.reason;
  const isUnknown = [400, 404].includes(error?.status) && Boolean(health.value);
  if (!error) last = { address: address(query), data: answer.value, at: Date.now() };
  // Old figures may stay, under a warning, but never under another address than their own.
  if (isUnknown || last?.address !== address(query)) last = null;
  report(health.value, isUnknown ? null : (error ?? health.reason));
  keepingFocus(() => {
    for (const other of Object.keys(VIEWS)) byId(`${other}-view`).hidden = other !== name;
    if (last) VIEWS[name].show(aged(last), query);
    else VIEWS[name].showInstead(isUnknown ? unknown(error, query) : unanswered(name), query);
  });
  if (mine !== round) return; // the view has corrected its address
  document.body.classList.remove("loading");
  takePlace();
}

// Ages go on growing while there is no answer, so that nothing stays "just now".
function aged({ data, at }) {
  return { ...data, now: data.now && new Date(Date.parse(data.now) + Date.now() - at).toISOString() };
}

function unknown(error, { fleet, engine, life }) {
  return notice(
    "Not found",
    `${sentence(error.message)}.`,
    life && html.a({ href: address({ fleet, engine }) }, "Show its current life"),
    engine && html.a({ href: address({ search: engine }) }, "Search every fleet for this name"),
    html.a({ href: "#" }, "Show all engines"),
  );
}

function unanswered(view) {
  return notice("Nothing to show", "This view could not be loaded. The page keeps trying.", view !== "fleet" && backToFleet());
}

function report(health, error) {
  const [state, trouble] = describe(health, error);
  const since = error && last ? ` These figures are from ${clock(last.at)}.` : "";
  patch(byId("health"), [html.span({ class: trouble ? "critical" : "live" }, state)]);
  patch(byId("trouble"), trouble ? [html.p({}, trouble + since)] : []);
  document.body.classList.toggle("unhealthy", Boolean(trouble));
}

// A word for the corner of the page, and the banner's text if anything is wrong.
function describe(health, error) {
  if (error?.status === 401) return ["Signed out", `${sentence(error.message)}. Reload the page to give the new one.`];
  if (error && !error.status) return ["No answer", "The daemon does not answer, and may not be monitoring."];
  const problems = [health?.problem, error?.message].filter(Boolean).map((text) => `${sentence(text)}${text.endsWith("?") ? "" : "."} `);
  if (!problems.length) return [`Live · ${health.name}`];
  return ["Not healthy", `${problems.join("")}Figures may be out of date, and alerts may not be getting out.`];
}

function arrive() {
  const query = currentQuery();
  notePlace(query);
  byId(query.engine ? "sensor-search" : "search").value = query.search ?? "";
  for (const link of document.querySelectorAll("[data-view]")) {
    const { view } = link.dataset;
    link.href = address({ view: view !== "fleet" && view, fleet: !query.engine && query.fleet });
    link.ariaCurrent = view === viewOf(query) ? "page" : null;
  }
  document.body.classList.add("loading");
  refresh();
}

for (const id of ["search", "sensor-search"]) {
  byId(id).addEventListener("input", (event) => changeQuery({ search: event.target.value, offset: 0 }));
}
for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => changeQuery({ [select.name]: select.value, offset: 0 }));
}
addEventListener("hashchange", arrive);
addEventListener("acknowledged", refresh);
// An answer that cannot be drawn, as after an upgrade, must not leave the last one looking live.
addEventListener("unhandledrejection", () => report(null, { status: 500, message: "the page has failed; reload it" }));
// A hidden tab's timers are slowed, so it may be far behind when it is looked at again.
document.addEventListener("visibilitychange", refresh);
arrive();
