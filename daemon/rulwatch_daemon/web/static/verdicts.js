// The scorecard's bad news, for the top of each view that it bears on.

import { address } from "./address.js";
import { html } from "./dom.js";
import { count, day, engineLink, FINDINGS, remark } from "./words.js";

const NAMED = 5; // fleets, in one remark

const joined = (parts, all) => [
  parts.map((part, index) => [index > 0 && ", ", part]),
  all > parts.length && ` and ${count(all - parts.length)} more`,
];

export const objectionRemarks = ({ objections, bundle }) =>
  Object.entries(FINDINGS).map(([finding, { title, colour, meaning }]) => {
    const found = objections.filter((one) => one.finding === finding);
    const link = ({ fleet }) => {
      const href = address({ view: "scorecard", fleet });
      return html.a({ href, "data-key": href + finding }, fleet);
    };
    const fleets = joined(found.slice(0, NAMED).map(link), found.length);
    return found.length > 0 && remark(colour, title, `The scorecard objects to ${bundle} in `, fleets, `. ${meaning}`);
  });

// `latest` are some of `all` failures. Each links to its engine, or `withLives` to the life that failed.
export function missedRemark(all, latest, { advice, withLives }) {
  const title = `${count(all)} ${all === 1 ? "failure" : "failures"} had no warning`;
  const named = latest.map((one) => [engineLink({ ...one, life: withLives && one.life }), ` (${day(one.reported)})`]);
  return all > 0 && remark("critical", title, joined(named, all), ". ", advice);
}
