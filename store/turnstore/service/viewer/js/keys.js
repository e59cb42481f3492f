// Single-key shortcuts. A control takes part by having `data-key`, and a row or message by having `data-step`.

import { inSight, stops } from "./place.js";

const one = (selector) => document.querySelector(selector);

const ACTIONS = new Map([
  ["/", () => one("#search input").select()],
  ["?", () => one("#help").showModal()],
  ["b", () => one(".tree")?.focus()],
  ["j", () => step(1)],
  ["k", () => step(-1)],
]);

export function listenForKeys() {
  one("#keys").addEventListener("click", ACTIONS.get("?"));
  one("#close-help").addEventListener("click", () => one("#help").close());
  one("#skip").addEventListener("click", () => (one(".view") ?? one("main")).focus());
  addEventListener("keydown", (event) => {
    const altGraph = event.getModifierState("AltGraph"); // how some layouts type [ and ]
    if (!altGraph && (event.ctrlKey || event.metaKey || event.altKey)) return;
    if (event.target.closest("input, dialog")) return;
    const control = one(`[data-key="${CSS.escape(event.key)}"]`);
    if (!control && !ACTIONS.has(event.key)) return;
    event.preventDefault();
    if (control) control.click();
    else ACTIONS.get(event.key)();
  });
}

/** Once the reader has scrolled away from the focus, the first step is to what is in sight. */
function step(by) {
  const all = stops();
  const at = all.findIndex((stop) => stop.contains(document.activeElement) && inSight(stop));
  const next = at < 0 ? (all.find(inSight) ?? all[0]) : all[at + by];
  next?.focus({ preventScroll: true });
  if (next && (at >= 0 || !inSight(next))) next.scrollIntoView({ block: "nearest" });
}
