// An engine's alerts: those that are open, and the changes of one life.

import { ackButton } from "./acknowledge.js";
import { html } from "./dom.js";
import { ago, alertBadge, card, colourOf, count, dueDate, isNews, muted, sentence, signature, table } from "./words.js";

export function openAlerts({ alerts, may_acknowledge, now }) {
  const row = (alert) =>
    html.div(
      { class: `card remark open ${colourOf(alert)}`, tabindex: -1, "data-key": `alert ${alert.kind}` },
      alertBadge(alert),
      html.div({}, sentence(alert.detail), ". ", muted(ago(alert.issued, now)), signature(alert)),
      may_acknowledge && alert.state === "raised" && ackButton(alert),
    );
  return alerts.map(row);
}

export function alertHistory({ changes, now }) {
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
  const content = changes.length ? table(columns, changes.map(row), "stacked") : html.p({ class: "muted" }, "None in this life.");
  return card("Alert history", "", content);
}
