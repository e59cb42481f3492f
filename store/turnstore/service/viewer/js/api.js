// The service, as the viewer uses it. It only reads.

import { token } from "./token.js";

const ROOT = new URL("../../v1/", import.meta.url); // relative, since the service may be mounted under any prefix

/** The window hears this event when any call finds the reader signed out. */
export const REFUSED = "refused";

export class Failure extends Error {
  constructor(status, { type, cause, remedy }) {
    super(cause);
    this.status = status;
    this.type = type;
    this.remedy = remedy;
    this.lasting = [403, 404, 410, 422].includes(status); // trying again would not help
  }
}

/** Every call ends when `signal` does, so that a page that has been left cannot draw over the next. */
export function connect(signal) {
  async function get(path, params = {}) {
    const url = new URL(path, ROOT);
    url.search = new URLSearchParams(Object.entries(params).filter(([, value]) => (value ?? "") !== ""));
    const sent = token();
    const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
    const response = await fetch(url, { headers, signal }).catch(() => {
      signal.throwIfAborted();
      throw new Failure(0, { cause: "The service cannot be reached.", remedy: "Check that it is running." });
    });
    if (response.ok) return response;
    if (response.status === 401 && sent === token()) dispatchEvent(new Event(REFUSED));
    const body = await response.json().catch(() => null); // a proxy answers in its own words
    throw new Failure(response.status, body?.error?.cause ? body.error : { cause: `The service answered ${response.status}.` });
  }
  const json = async (path, params) => (await get(path, params)).json();
  const blob = async (path, params) => (await get(path, params)).blob();

  return {
    signal,
    conversations: (filters) => json("conversations", filters),
    search: (params) => json("search", params),
    branch: (branch) => json("branch", { branch }),
    tree: (branch) => json("branch/tree/outline", { branch }),
    transcript: (branch, page) => json("branch/outline", { branch, ...page }),
    point: (branch, point, options) => json("branch/point", { branch, point, ...options }),
    wholeMessage: (branch, point) => blob("branch/message", { branch, point }),
    requests: async (branch, page) => (await json("branch/requests", { branch, inherited: true, ...page })).items,
    ledger: (branch, page) => json("branch/ledger/page", { branch, ...page }),
    overview: (params) => json("ledger", params),
    outline: (request, page) => json("request/outline", { request, ...page }),
    head: (request, clip) => json("request/outline", { request, clip, limit: 1, cursor: Number.MAX_SAFE_INTEGER }), // past all messages
    body: (request) => blob("request/body", { request }),
    diff: (earlier, later) => json("diff", { earlier, later }),
    verify: (conversation) => json("verify", { conversation }),
    follow: async (branch, after) => (await get("branch/follow", { branch, after })).body,
  };
}
