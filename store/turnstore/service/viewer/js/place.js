// Where the reader was on each page of the tab's history, so that Back returns there.
// A row or message is a stop: its `data-step` tells it from the others, even if the page has changed since.

import { openFolds } from "./parts/widgets.js";

const MOST = 1000; // stops that a page can ask for again at once

const places = new Map(); // by entry of the history
let drawnEntry;
let staying; // the address of a link that changes only part of a page, and the entry that it was pressed on

export const stops = () => [...document.querySelectorAll("[data-step]")];

/** Whether any of it can be seen between the headings that stay on top and the window's foot. */
export function inSight(stop) {
  const { top, bottom } = stop.getBoundingClientRect();
  return bottom > parseFloat(getComputedStyle(stop).scrollMarginTop) && top < innerHeight;
}

/** Notes the place on the page that is about to go. */
export function leave() {
  if (drawnEntry === undefined) return;
  const all = stops();
  const seen = all.filter(inSight);
  const focused = seen.find((stop) => stop.contains(document.activeElement));
  const anchor = focused ?? seen[0];
  const folds = (stop) => [...stop.querySelectorAll("details")].map((details) => details.open);
  places.set(drawnEntry, {
    first: all[0]?.dataset.step,
    count: Math.min(all.length, MOST),
    folds: new Map(all.map((stop) => [stop.dataset.step, folds(stop)])),
    anchor: anchor && { step: anchor.dataset.step, top: anchor.getBoundingClientRect().top, focused: Boolean(focused) },
    scrollY,
  });
  drawnEntry = undefined;
}

/** A listener for clicks on links that lead to another form of the same page, which should open at the same place. */
export const stayInPlace = ({ target }) => (staying = { hash: target.hash, entry: drawnEntry });

/** The place on the page that is being opened, if the reader has been there. It shows `count` stops from `first`. */
export const earlierPlace = () => places.get(history.state?.entry ?? (staying?.hash === location.hash && staying.entry));

/** Is called once the page is drawn. */
export function arrive(place) {
  staying = undefined;
  drawnEntry = history.state?.entry ?? Math.random();
  history.replaceState({ entry: drawnEntry }, "");
  if (!place) return;
  for (const stop of stops()) openFolds(stop, (index) => place.folds.get(stop.dataset.step)?.[index]);
  const anchor = stops().find((stop) => stop.dataset.step === place.anchor?.step);
  if (anchor && place.scrollY) scrollBy(0, anchor.getBoundingClientRect().top - place.anchor.top);
  else scrollTo(0, place.scrollY);
  if (place.anchor?.focused) anchor?.focus({ preventScroll: true });
}
