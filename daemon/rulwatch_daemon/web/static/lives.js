// An engine's lives: how each began and ended.

import { address } from "./address.js";
import { html } from "./dom.js";
import { card, clock, count, day, signature, table } from "./words.js";

// Of the life that is shown.
export function lifeStory({ lives, shown }) {
  const { overhaul, ended, outcome } = lives.find((one) => one.life === shown);
  return [
    `Life ${shown}`,
    overhaul && [`, since an overhaul recorded on ${clock(overhaul.at)}`, overhaul.by && ` by ${overhaul.by}`],
    overhaul?.note && [": ", html.q({}, overhaul.note)],
    ended && `. It ended on ${clock(ended)}, ${outcome === "failed" ? "in failure" : "without a failure"}.`,
  ];
}

export function livesTable({ fleet, engine, life: current, shown, lives }) {
  const row = ({ life, earliest, newest, overhaul, ended, outcome }) => {
    const href = address({ fleet, engine, life: life !== current && life });
    return [
      life === shown ? html.strong({}, `Life ${life}`) : html.a({ href, "data-key": `life ${life}` }, `Life ${life}`),
      newest === null ? "none stored" : `${count(earliest)} to ${count(newest)}`,
      ended ? `${outcome === "failed" ? "Failed" : "Removed"}, ${day(ended)}` : "Current",
      overhaul && [`Began with an overhaul, ${day(overhaul.at)}`, signature(overhaul)],
    ];
  };
  const columns = { Life: "", Cycles: "labelled", End: "", Start: "prose" };
  return card("Lives", "", table(columns, lives.map(row), "stacked"));
}
