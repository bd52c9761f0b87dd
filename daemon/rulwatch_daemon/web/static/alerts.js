// An engine's alerts: those that are open, and the changes of one life.

import { ackButton } from "./acknowledge.js";
import { html } from "./dom.js";
import { ago, alertBadge, card, colourOf, count, dueDate, isNews, muted, sentence, signature, signed, table } from "./words.js";

export function openAlerts({ alerts, life, may_acknowledge, now }) {
  // A `scorecard` alert stays open after the life that it is about.
  const words = (alert) => (alert.life < life ? `In life ${alert.life}, ${alert.detail}. ` : `${sentence(alert.detail)}. `);
  const row = (alert) =>
    html.div(
      { class: `card remark open ${colourOf(alert)}`, tabindex: -1, "data-key": `alert ${alert.kind}` },
      alertBadge(alert),
      html.div({}, words(alert), muted(ago(alert.issued, now)), evidence(alert), signature(alert)),
      may_acknowledge && alert.state === "raised" && ackButton(alert),
    );
  return alerts.map(row);
}

// An anomaly may have no figure to go with it but these.
function evidence({ kind, evidence }) {
  const moved = evidence.map(({ sensor, drift }) => `${sensor} ${signed(drift)}`).join(", ");
  return kind === "anomaly" && moved !== "" && html.div({ class: "muted" }, `Moved most by then, in standard deviations: ${moved}`);
}

export function alertHistory({ changes, alerts, life, shown, now }) {
  const row = (alert) => {
    const news = isNews(alert, changes);
    const due = news && alert.state === "raised" && alert.due?.earliest;
    return [
      news ? alertBadge(alert) : html.span({ class: "note" }, alert.detail.startsWith("moved from") ? "moved" : "updated"),
      [sentence(alert.detail), due && [". Earliest due then: ", dueDate(due, alert.issued)], news && signature(alert)],
      alert.cycle !== null && count(alert.cycle),
      ago(alert.issued, now),
    ];
  };
  const columns = { Alert: "", What: "prose", Cycle: "number muted labelled", When: "number muted" };
  const none = shown === life && alerts.length ? "What is open was raised in an earlier life." : "None in this life.";
  const content = changes.length ? table(columns, changes.map(row), "stacked") : html.p({ class: "muted" }, none);
  return card("Alert history", "", content);
}
