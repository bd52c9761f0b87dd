// Acknowledging an alert. The name and the operator's token stay in the form, and nowhere else.

import { post } from "./api.js";
import { byId, focusOn, html, patch } from "./dom.js";
import { alertBadge, sentence } from "./words.js";

let seen; // the alert as it was when the form opened, so that a graver one is not acknowledged unread

export const ackButton = (alert) =>
  html.button({ class: "button", "data-alert": JSON.stringify(alert), "data-key": `ack ${alert.kind}` }, "Acknowledge");

function open(alert) {
  seen = alert;
  const subject = html.strong({}, `${alert.fleet} / ${alert.engine} `);
  patch(byId("ack-subject"), [html.p({}, subject, alertBadge(alert)), html.p({ class: "muted" }, `${sentence(alert.detail)}.`)]);
  byId("ack-note").value = "";
  tell("plain", "");
  byId("ack").showModal();
}

async function send(event) {
  event.preventDefault();
  const sent = seen;
  const { fleet, engine, kind, id, revision } = sent;
  const request = { fleet, engine, kind, alert: id, revision, by: byId("ack-by").value, note: byId("ack-note").value || null };
  tell("plain", "Waiting for the daemon…", { done: true });
  const outcome = await post("api/ack", request, { "X-Operator-Token": byId("ack-token").value.trim() }).then(
    () => ["live", `Acknowledged by ${request.by}, and on record.`, { done: true }],
    (error) => ["critical", whyNot(error), { done: error.status === 409 }],
  );
  if (sent === seen) tell(...outcome); // unless the form has since been opened for another alert
  dispatchEvent(new Event("acknowledged"));
}

function whyNot({ status, message }) {
  if (!status) return "No answer, so it may or may not be on record. Trying again is safe.";
  return status === 504 ? `${sentence(message)}.` : `Not acknowledged: ${message}.`;
}

function tell(colour, text, { done = false } = {}) {
  patch(byId("ack-outcome"), [text && html.p({ class: colour }, text)]);
  byId("ack-send").disabled = done;
  if (text) byId(done ? "ack-close" : "ack-token").focus();
}

document.addEventListener("click", ({ target }) => target.dataset?.alert && open(JSON.parse(target.dataset.alert)));
byId("ack").addEventListener("submit", send);
byId("ack-close").addEventListener("click", () => byId("ack").close());
// The button that opened the form is gone once its alert is acknowledged.
byId("ack").addEventListener("close", () => focusOn(`ack ${seen.kind}`) || focusOn(`alert ${seen.kind}`));
