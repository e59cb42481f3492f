// A chart of stacked columns. A table beside it must say the same to a keyboard or screen reader.

import { h, visible } from "../dom.js";

const LABELS = 12; // how many short ones fit across a wide chart

/**
 * `series` and `pins` are the legend: each is `[class, label]`. A column is `{values, tick, pin, href, lines}`, with a
 * value for each series, and a `pin` is `{tone, text}`. `top` is the highest level, or else is made to fit.
 */
export function columnChart({ title, series, pins = [], columns, format, top, labels = LABELS }) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const highest = top ?? 4 * roundUp((Math.max(0, ...columns.map((column) => sum(column.values))) || 4) / 4);
  const share = (value) => `${(100 * value) / highest}%`;
  const level = (value) => h(".level", { style: { bottom: share(value) } }, h("span", format(value)));
  const spacing = Math.ceil(columns.length / labels);
  let labelled = -Infinity;
  const drawn = columns.map(({ values, tick, pin, href, lines }, index) => {
    const hasRoom = pin && index - labelled >= spacing;
    if (hasRoom) labelled = index;
    const ticked = index % spacing === 0;
    return h(
      "a.column",
      { href, tabindex: -1, title: visible(lines.filter(Boolean).join("\n")) },
      values.map((value, place) => h("i", { class: series[place][0], style: { height: share(value) } })),
      pin && h("span.pin", { class: pin.tone }, hasRoom && h("span", pin.text)),
      ticked && h("span.tick", { class: index % (2 * spacing) > 0 && "minor" }, tick),
    );
  });
  const legend = h(
    ".row.legend.push",
    series.map(([name, label]) => h("span.key", { class: name }, label)),
    pins.map(([tone, label]) => h("span.key.break", { class: tone }, label)),
  );
  return h(
    "figure.chart.card.padded",
    h("figcaption.row", h("h2", title), legend),
    h(".plot", { "aria-hidden": "true" }, [0, 1, 2, 3, 4].map((n) => level((n * highest) / 4)), h(".columns", drawn)),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * unit >= value);
}
