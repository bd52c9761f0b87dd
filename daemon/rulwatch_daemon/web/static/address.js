// All that the page shows follows from its address, so any view can be bookmarked.

import { parameters } from "./api.js";

const NUMBER = /^[1-9]\d{0,8}$/;
const FIELDS = {
  view: /./,
  fleet: /./,
  engine: /./,
  life: NUMBER,
  by: /^(week|month)$/,
  search: /./,
  show: /^(critical|warning|blind)$/,
  offset: NUMBER,
};

export const address = (fields) => `#${parameters(fields)}`;

// A key or a value that means nothing here is passed over.
export function currentQuery() {
  const given = new URLSearchParams(location.hash.slice(1));
  const known = Object.keys(FIELDS).filter((key) => FIELDS[key].test(given.get(key) ?? ""));
  return Object.fromEntries(known.map((key) => [key, given.get(key)]));
}

// Change the address without adding a step for Back.
export function changeQuery(fields) {
  history.replaceState(history.state, "", address({ ...currentQuery(), ...fields }));
  dispatchEvent(new Event("hashchange"));
}

// An offset past the end of a list, as after engines have left, turns to its last page.
export function turnBackIfPastEnd({ offset }, matching, size) {
  if (offset >= matching) changeQuery({ offset: Math.max(Math.ceil(matching / size) - 1, 0) * size });
}
