// Where the reader is: the scroll position and the focus after each step, and the way back.

import { address } from "./address.js";
import { focusOn, html } from "./dom.js";

// The list as it was last left. The browser's history keeps it through a reload.
let list = history.state?.list ?? { address: "#", scroll: 0 };
let here; // the query of the last step
let next; // the place to take once the new view is drawn

const isList = (query) => !query.engine && !query.view;
const subject = ({ view, fleet, engine, life }) => (engine ? address({ fleet, engine, life }) : view);

export const backToFleet = () => html.a({ href: list.address, "data-key": "back" }, "← Back to the fleet");

// Call this at each step, while the old view still shows.
export function notePlace(query) {
  if (here && isList(here) && !isList(query)) {
    list = { address: address(here), scroll: scrollY, focus: document.activeElement.dataset.key };
  }
  if (!isList(query)) history.replaceState({ list }, "");
  if (here && subject(here) !== subject(query)) {
    next = address(query) === list.address ? list : { scroll: 0, focus: "start" };
  } else if (here && isList(query) && here.offset !== query.offset) {
    next = { scroll: 0 };
  }
  here = query;
}

export function takePlace() {
  if (!next) return;
  scrollTo(0, next.scroll);
  if (next.focus) focusOn(next.focus) || focusOn("start");
  next = null;
}
