// The scorecard: how the published predictions turned out, by fleet and bundle.

import { getSeldom } from "./api.js";
import { byId, html, patch } from "./dom.js";
import { missedRemark } from "./verdicts.js";
import { count, day, FINDINGS, notice, offerFleets, percent, remark, replayHint, tile } from "./words.js";

const LIVES = {
  running: "running",
  warned: "failed after a warning",
  missed: "failed with no warning",
  removed_on_alert: "removed under an alert",
  removed: "removed with none",
  continued: "went on under another bundle or fleet",
  unscored: "ended while not predicted",
};
const TRIALS = { lower: "failed before the lower bound", risk: "failed at a low risk", upper: "outlived the upper bound" };
const FEW_FAILURES = 10;

export const load = ({ fleet }) => getSeldom("api/scorecard", { fleet });

export function show({ scores, bundle, fleets }, query) {
  const rank = (one) => (one.bundle !== bundle ? 3 : one.objections.too_optimistic ? 0 : one.lives.missed ? 1 : 2);
  const sections = [...scores].sort((a, b) => rank(a) - rank(b)).map((one) => section(one, one.bundle === bundle));
  const why = "Scoring begins a minute after the first prediction of remaining useful life.";
  const nothing = html.section({ class: "card" }, notice("Nothing is scored yet", why, replayHint(fleets, query)));
  draw(sections.length ? sections : [nothing], query, fleets);
}

export const showInstead = (notice, query) => draw([html.section({ class: "card" }, notice)], query);

function draw(content, query, fleets) {
  document.title = "Scorecard · rulwatch";
  offerFleets(byId("scorecard-fleet"), fleets, query);
  patch(byId("scores"), content);
}

function section(score, isInForce) {
  const { fleet, bundle, lives, trials } = score;
  const fates = Object.keys(LIVES).filter((fate) => lives[fate]).map((fate) => `${count(lives[fate])} ${LIVES[fate]}`);
  const tried = Object.entries(trials).map(
    ([check, { missed, allowed }]) => `${count(missed)} ${TRIALS[check]}, where ${count(+allowed.toFixed(1))} may on average`,
  );
  const heading = html.h2({}, fleet, " ", html.small({}, `bundle ${bundle}`, !isInForce && ", no longer in force"));
  // A row of zeros would read like a clean record.
  if (isEmpty(score)) {
    return html.section({ class: "cards score" }, heading, remark("plain", "Nothing to score", `Lives: ${fates.join(", ")}.`));
  }
  return html.section(
    { class: "cards score" },
    heading,
    verdict(score),
    missedRemark(lives.missed, score.missed_failures, { withLives: true }),
    tiles(score),
    html.small({}, `Lives: ${fates.join(", ")}.`, html.br(), `Trials: ${tried.join("; ")}.`),
  );
}

function isEmpty({ lives, objections, coverage: { held, failed_early, outlived, undecided } }) {
  const ended = lives.warned + lives.missed + lives.removed + lives.removed_on_alert;
  return !(ended || held || failed_early || outlived || undecided || Object.keys(objections).length);
}

function verdict({ objections, lives }) {
  const found = Object.entries(objections).map(([finding, when]) => {
    const { colour, title, meaning } = FINDINGS[finding];
    return remark(colour, title, `Found on ${day(when)}. ${meaning}`);
  });
  const isEarly = lives.warned + lives.missed < FEW_FAILURES;
  const caution = isEarly ? "Too few engines have failed to trust the bundle yet." : "That is no proof that the bundle is right.";
  return found.length ? found : remark("plain", "No objection", caution);
}

function tiles({ coverage, notice, lives, false_alarms }) {
  const { share, low, high, promised, held, failed_early, outlived, undecided } = coverage;
  const figure = (text, colour) => html.strong({ class: colour }, text);
  const unknown = () => figure("Not yet", "cleared");
  const outcomes = `${count(held)} held, ${count(failed_early)} failed early, ${count(outlived)} outlived, ${count(undecided)} undecided`;
  const likely = share !== null && [`likely ${percent(low, 0)} to ${percent(high, 0)}, and ${percent(promised)} should`, html.br()];
  return html.div(
    { class: "tiles" },
    tile("Intervals that held", share === null ? unknown() : figure(percent(share, 0), high < promised && "critical"), [likely, outcomes]),
    notice
      ? tile("Notice, in cycles", figure(count(notice.median)), `the median; the least was ${count(notice.least)}`)
      : tile("Notice, in cycles", unknown(), "no failure was warned of"),
    tile("Missed failures", figure(count(lives.missed), lives.missed > 0 && "critical"), `of ${count(lives.warned + lives.missed)} reported`),
    tile("False alarms", figure(count(false_alarms)), "alerts that cleared, or were long outlived"),
  );
}
