// Keeps the view that the address names up to date, and says so when it cannot.

import { address } from "./dom.js";
import { showEngine } from "./engine.js";
import { PAGE, showFleet } from "./fleet.js";
import { clock, sentence } from "./words.js";

const REFRESH = 2000; // milliseconds
const PATIENCE = 15000;

const byId = (id) => document.getElementById(id);
const currentQuery = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let fleetAddress = "#"; // where an engine's view leads back to
let round = 0;
let timer;
let answered;

async function get(path, query = {}) {
  // Not a relative address, which would inherit a password written in the page's own.
  const url = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE) });
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const query = currentQuery();
  const wanted = query.engine ? get("api/engine", query) : get("api/fleet", { ...query, limit: PAGE });
  const answers = await Promise.all([get("healthz"), wanted]).catch(() => null);
  if (mine !== round) return; // the address has changed since
  timer = setTimeout(refresh, REFRESH);
  if (answers) {
    answered = new Date();
    show(query, ...answers);
  } else {
    const since = answered ? ` These figures are from ${clock(answered)}.` : "";
    report("No answer", `The daemon does not answer, and may not be monitoring.${since}`);
  }
}

function show(query, health, body) {
  byId("fleet-view").hidden = Boolean(body.error || query.engine);
  byId("engine-view").hidden = Boolean(body.error || !query.engine);
  if (health.problem) {
    report("Not monitoring", `${sentence(health.problem)}, so these figures may be out of date.`);
  } else {
    report(health.ok ? `Live · ${health.name}` : "No answer", body.error && `${sentence(body.error)}.`);
  }
  if (body.error) return;
  if (query.engine) {
    showEngine(body, fleetAddress);
  } else {
    fleetAddress = address(query);
    showFleet(body, query);
  }
}

function report(state, trouble) {
  if (byId("health").textContent !== state) byId("health").textContent = state;
  byId("health").className = state.startsWith("Live") ? "live" : "critical";
  byId("trouble").hidden = !trouble;
  if (byId("trouble").textContent !== (trouble ?? "")) byId("trouble").textContent = trouble ?? "";
}

function filter(fields) {
  history.replaceState(null, "", address({ ...currentQuery(), offset: 0, ...fields }));
  refresh();
}

function arrive() {
  byId("search").value = currentQuery().search ?? "";
  scrollTo(0, 0);
  refresh();
}

byId("search").addEventListener("input", (event) => filter({ search: event.target.value }));
byId("fleet").addEventListener("change", (event) => filter({ fleet: event.target.value }));
addEventListener("hashchange", arrive);
// A hidden tab's timers are slowed, so it may be far behind when it is looked at again.
document.addEventListener("visibilitychange", refresh);
arrive();
