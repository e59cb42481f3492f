// The service, as the viewer uses it. It only reads.

import { token } from "./token.js";

const ROOT = new URL("../../v1/", import.meta.url); // relative, since the service may be mounted under any prefix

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
    const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
    const response = await fetch(url, { headers, signal }).catch(() => {
      signal.throwIfAborted();
      throw new Failure(0, { cause: "The service cannot be reached.", remedy: "Check that it is running." });
    });
    if (response.ok) return response;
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
    tree: (branch) => json("branch/tree", { branch }),
    transcript: (branch, page) => json("branch/outline", { branch, ...page }),
    wholeMessage: (branch, point) => blob("branch/transcript", { branch, cursor: point - 1, limit: 1 }),
    requests: async (branch, page) => (await json("branch/requests", { branch, inherited: true, ...page })).items,
    ledger: (branch, page) => json("branch/ledger/page", { branch, ...page }),
    outline: (request, page) => json("request/outline", { request, ...page }),
    body: (request) => blob("request/body", { request }),
    diff: (earlier, later) => json("diff", { earlier, later }),
    verify: (conversation) => json("verify", { conversation }),
    follow: async (branch, after) => (await get("branch/follow", { branch, after })).body,
  };
}
