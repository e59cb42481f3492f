// The token lives in this tab's session storage, never in an address.

const KEY = `turnstore.token:${location.pathname}`; // two services may share an origin

export const token = () => sessionStorage.getItem(KEY);
export const keepToken = (value) => sessionStorage.setItem(KEY, value);
export const dropToken = () => sessionStorage.removeItem(KEY);

/** `turnstore serve` prints a link that ends in `#token=...`. This takes the token out of the address and history. */
export function adoptToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null || location.hash.startsWith("#/")) return;
  keepToken(given);
  history.replaceState(null, "", "#/");
}
