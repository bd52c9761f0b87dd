// Asking the daemon. Paths are relative, so the page works under any path of a proxy.

const PATIENCE = 15000; // milliseconds
const KEEP = 30000; // milliseconds

let kept = {};

export const get = (path, query = {}) => ask(`${path}?${parameters(query)}`, {});
export const post = (path, body, headers) => ask(path, headers, { method: "POST", body: JSON.stringify(body) });

// For what is slow to work out. It is asked for again after a while, at each step that the reader
// takes, or when `version` changes.
export async function getSeldom(path, query, version) {
  const key = JSON.stringify([path, query, version]);
  if (key !== kept.key || Date.now() - kept.at > KEEP) kept = { key, at: Date.now(), answer: await get(path, query) };
  return kept.answer;
}
addEventListener("hashchange", () => (kept = {}));

// Fields that are empty are left out.
export const parameters = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

// A refusal is thrown with its `status`. An error without one means that the daemon did not answer.
async function ask(path, headers, options) {
  // Not a relative address, which would inherit a password written in the page's own.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, {
    ...options,
    headers: { "X-Requested-With": "fetch", ...headers },
    signal: AbortSignal.timeout(PATIENCE),
  });
  const body = response.status === 401 ? { error: "the page's token is no longer accepted" } : await response.json();
  if (body.error) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}
