// All that is on screen is named by the URL's fragment, `#/PAGE?NAME=VALUE`, so any address can be shared.

export function link(page, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function go(page, params) {
  const hash = link(page, params);
  if (hash !== location.hash) return void (location.hash = hash);
  history.replaceState(null, ""); // this forgets the reader's place, since they asked for the page anew
  reload();
}

/** Changes the address without showing the page again. */
export const rename = (page, params) => history.replaceState(history.state, "", link(page, params));

export const reload = () => dispatchEvent(new HashChangeEvent("hashchange"));

export function current() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** A parameter that must be a point or an index. Anything else counts as absent. */
export const integer = (text) => (/^\d{1,15}$/.test(text ?? "") ? Number(text) : undefined);
