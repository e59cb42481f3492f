// The branch tree. Only the rows in sight exist, and they are indented relative to each other, so any size or depth fits.

import { fill, h, svg } from "../dom.js";
import { counted, number } from "../format.js";
import { link } from "../routes.js";
import { form } from "./widgets.js";

const ROW = 46; // pixels, like the next three
const MARGIN = 15;
const INDENT = 18;
const SPREAD = 84; // the most by which two rows in sight are indented differently
const SEARCHABLE = 15; // branches

export class Tree {
  #rows = [];
  #current;
  #active = 0;
  #canvas = h("");
  #items = h("", { role: "none" });
  #lines = svg("svg", { "aria-hidden": "true" });
  #title = h("h2");
  #finder = form(
    "",
    ({ name }) => this.#find(name),
    h("input", { name: "name", type: "search", placeholder: "Find a branch", "aria-label": "Find a branch" }),
  );
  #port = h(
    ".tree",
    { role: "tree", tabindex: 0, "aria-label": "Branches", onscroll: () => this.#draw(), onkeydown: (e) => this.#press(e) },
    fill(this.#canvas, this.#items, this.#lines),
  );
  element = h("aside.side", this.#title, this.#finder, this.#port);

  constructor() {
    new ResizeObserver(() => this.#reveal()).observe(this.#port);
  }

  /** `nodes` has each branch before its forks. */
  show(nodes, current) {
    const byId = new Map();
    const stayingOn = this.#current?.node.id === current && this.#rows[this.#active].node.id;
    this.#rows = nodes.map((node, index) => {
      const parent = byId.get(node.parent);
      const row = { node, index, parent, depth: parent ? parent.depth + 1 : 0, forks: [] };
      row.place = parent?.forks.push(row) ?? 1;
      byId.set(node.id, row);
      return row;
    });
    this.#current = byId.get(current);
    this.#active = (byId.get(stayingOn) ?? this.#current)?.index ?? 0;
    for (let row = this.#current; row; row = row.parent) row.lineage = true;
    fill(this.#title, counted(nodes.length, "branch", "branches"));
    this.#finder.hidden = nodes.length < SEARCHABLE;
    this.#canvas.style.height = `${nodes.length * ROW}px`;
    if (stayingOn) this.#draw();
    else this.#reveal();
  }

  #reveal() {
    const port = this.#port;
    const top = this.#active * ROW;
    const far = top < port.scrollTop - ROW || top > port.scrollTop + port.clientHeight;
    const nearest = Math.min(top, Math.max(port.scrollTop, top + ROW - port.clientHeight));
    port.scrollTop = far ? top - (port.clientHeight - ROW) / 2 : nearest;
    this.#draw();
  }

  #draw() {
    const first = Math.floor(this.#port.scrollTop / ROW);
    const rows = this.#rows.slice(first, first + Math.ceil(this.#port.clientHeight / ROW) + 1);
    if (!rows.length) return;
    const depths = rows.map((row) => row.depth);
    const base = Math.max(Math.min(...depths) - 1, 0);
    const indent = Math.min(INDENT, SPREAD / (Math.max(...depths) - base));
    const x = (row) => MARGIN + (row.depth - base) * indent;
    const y = (row) => Math.min(Math.max(row.index, first - 1), first + rows.length + 1) * ROW + 14;
    const edge = (row) => {
      const bend = Math.min(indent, 8);
      const d = `M${x(row.parent)} ${y(row.parent)}V${y(row) - bend}q0 ${bend} ${bend} ${bend}H${x(row)}`;
      return svg("path", { d, class: row.lineage && "lineage" });
    };
    const dot = (row) =>
      svg("circle", { cx: x(row), cy: y(row), r: 4, class: [row.lineage && "lineage", row === this.#current && "current"] });
    const edges = [...new Set([...rows, ...passing(rows.at(-1), base)])].filter((row) => row.parent);
    fill(this.#lines, edges.sort((a, b) => !!a.lineage - !!b.lineage).map(edge), rows.map(dot));
    fill(this.#items, rows.map((row) => this.#item(row, x(row))));
    this.#port.setAttribute("aria-activedescendant", `branch-${this.#active}`);
  }

  #item(row, x) {
    const { node, index, parent, depth } = row;
    const attributes = {
      id: `branch-${index}`,
      href: addressOf(node),
      title: node.id,
      tabindex: -1,
      role: "treeitem",
      "aria-level": depth + 1,
      "aria-posinset": row.place,
      "aria-setsize": parent?.forks.length ?? 1,
      "aria-selected": String(row === this.#current),
      class: [node.deleted && "deleted", node.helper && "helper", index === this.#active && "active"],
      style: { top: `${index * ROW}px`, paddingLeft: `${x + 13}px` },
      onmousedown: (event) => event.preventDefault(), // a redraw would take the focus away with the row
    };
    const notes = [
      parent ? `from point ${number(node.forked_at)}` : `root · ${counted(node.head, "point")}`,
      node.deleted && "deleted",
      node.helper && "helper",
      parent && node.name !== node.shortId && node.shortId,
      depth > 3 && `depth ${number(depth)}`,
      row.forks.length > 3 && counted(row.forks.length, "fork"),
    ];
    return h("a.node", attributes, h("span.one-line", node.name), h("span.one-line.muted", notes.filter(Boolean).join(" · ")));
  }

  #press(event) {
    const row = this.#rows[this.#active];
    const page = Math.floor(this.#port.clientHeight / ROW);
    const to = {
      ArrowUp: row.index - 1,
      ArrowDown: row.index + 1,
      ArrowLeft: (row.parent ?? row).index,
      ArrowRight: (row.forks[0] ?? row).index,
      PageUp: row.index - page,
      PageDown: row.index + page,
      Home: 0,
      End: Infinity,
    }[event.key];
    if (event.key === "Enter") location.hash = addressOf(row.node);
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#active = Math.min(Math.max(to, 0), this.#rows.length - 1);
    this.#reveal();
  }

  /** Moves to the branch of that id, or else to the next whose id or name holds the text. */
  #find(text) {
    const sought = text.trim().toLowerCase();
    const matches = this.#rows.filter((row) => `${row.node.id}\n${row.node.name}`.toLowerCase().includes(sought));
    const exact = matches.find((row) => row.node.id === text.trim());
    const found = exact ?? matches.find((row) => row.index > this.#active) ?? matches[0];
    const all = counted(this.#rows.length, "branch", "branches");
    fill(this.#title, sought ? `${number(matches.length)} of ${all} match` : all);
    if (!found) return;
    this.#active = found.index;
    this.#port.focus();
    this.#reveal();
  }
}

const addressOf = (node) => link("transcript", { branch: node.id });

/** The forks below the last row in sight whose lines pass through the rows in sight. */
function* passing(last, base) {
  for (let row = last; row && row.depth >= base; row = row.parent) {
    yield* row.forks.filter((fork) => fork.index > last.index && (fork.lineage || fork === row.forks.at(-1)));
  }
}
