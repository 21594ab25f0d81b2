// The map of a cluster's nodes. A node is one element and selecting redraws nothing, so 10,000 stay quick.

import { h, update } from "../dom.js";
import { amountOf, byName, formatPercent, own, plural } from "../format.js";
import { legend } from "../load-bars.js";
import { neighbour } from "./map-keys.js";
import { selectionAddress } from "./selection.js";

/** @import { Ledger, Move } from "../types.js" */
/** @import { Selection } from "./selection.js" */

/** Above this many nodes, names give way to small squares. */
const MOST_NAMED_TILES = 200;
const LONGEST_NAME = 24;

/**
 * @typedef {object} Drawing
 * @property {Ledger[]} nodes
 * @property {Ledger[]} shown Those that the search leaves.
 * @property {string | undefined} label What to group by. Without it, nodes are set out by failover group.
 * @property {string | undefined} resource What to shade by. Without it, each node's fullest.
 */

export class NodeMap {
  element = h("div", { class: "map", role: "group", "aria-label": "Node map; arrow keys move" });
  /** @type {Drawing | undefined} */
  #drawn;
  /** @type {Map<string | undefined, HTMLElement>} */
  #tiles = new Map();
  /** @type {HTMLElement[]} */
  #marked = [];
  /** @type {HTMLElement | null} The map is one stop for the Tab key, however many nodes it has. */
  #tabStop = null;
  #selected = "";

  constructor() {
    this.element.addEventListener("click", ({ target }) => {
      const button = target instanceof Element && target.closest("button");
      if (button) location.hash = selectionAddress(button.dataset);
    });
    this.element.addEventListener("focusin", ({ target }) => {
      if (target instanceof HTMLButtonElement) this.#setTabStop(target);
    });
    this.element.addEventListener("keydown", (event) => {
      const isOurs = event.target instanceof HTMLButtonElement && !event.altKey && !event.metaKey;
      const next = isOurs && neighbour(this.element, event.target, event.key);
      if (!next) return;
      event.preventDefault();
      next.focus();
    });
  }

  /** @param {Drawing} drawing */
  draw(drawing) {
    if (this.#drawn && isSame(this.#drawn, drawing)) return;
    this.#drawn = drawing;
    const isDense = drawing.shown.length > MOST_NAMED_TILES;
    const stopNode = this.#tabStop?.dataset.node;
    const hadFocus = this.element.contains(document.activeElement);
    this.element.classList.toggle("dense", isDense);
    const longest = drawing.shown.reduce((most, { name }) => Math.max(most, name.length), 0);
    this.element.style.setProperty("--name-length", String(Math.min(longest, LONGEST_NAME)));
    update(this.element, sections(drawing, isDense));
    this.#tiles.clear();
    for (const button of this.element.querySelectorAll("button")) this.#tiles.set(button.dataset.node, button);
    const kept = stopNode === undefined ? this.#tabStop : this.#tiles.get(stopNode);
    this.#setTabStop(kept?.isConnected ? kept : this.element.querySelector("button"));
    if (hadFocus) this.#tabStop?.focus({ preventScroll: true });
  }

  /**
   * @param {Selection | undefined} selection
   * @param {Move[]} moves
   */
  mark(selection, moves) {
    for (const tile of this.#marked) {
      tile.ariaCurrent = null;
      delete tile.dataset.takes;
    }
    const failing = (selection?.nodes ?? []).flatMap((node) => this.#tiles.get(node.name) ?? []);
    for (const tile of failing) tile.ariaCurrent = "true";
    const taking = moves.flatMap((move) => this.#tiles.get(move.to) ?? []);
    for (const tile of taking) tile.dataset.takes = String(Number(tile.dataset.takes ?? 0) + 1);
    this.#marked = [...failing, ...taking];

    const isFromElsewhere = selection?.title !== this.#selected && !this.element.contains(document.activeElement);
    this.#selected = selection?.title ?? "";
    if (isFromElsewhere && failing.length) {
      this.#setTabStop(failing[0]);
      failing[0].scrollIntoView({ block: "nearest" });
    }
  }

  focus() {
    this.#tabStop?.focus();
  }

  /** @param {HTMLElement | null} button */
  #setTabStop(button) {
    this.#tabStop?.setAttribute("tabindex", "-1");
    button?.setAttribute("tabindex", "0");
    this.#tabStop = button;
  }
}

export function mapLegend() {
  return legend([
    ["allocated", "Used"],
    ["reserve", "Failover reserve"],
    ["uncovered", "Uncovered workloads"],
    ["cordoned", "Cordoned"],
    ["offline", "Offline"],
    ["takes", "Would take work"],
  ]);
}

/**
 * @param {Drawing} a
 * @param {Drawing} b
 */
function isSame(a, b) {
  const isSameSearch = a.shown.length === b.shown.length && a.shown.every((node, index) => node === b.shown[index]);
  return a.nodes === b.nodes && a.label === b.label && a.resource === b.resource && isSameSearch;
}

/**
 * @param {Drawing} drawing
 * @param {boolean} isDense
 */
function sections({ nodes, shown, label, resource }, isDense) {
  const keyOf = (/** @type {Ledger} */ node) => (label === undefined ? node.group : own(node.labels, label));
  const whole = Map.groupBy(nodes, keyOf);
  const parts = [...Map.groupBy(shown, keyOf)].sort(([a], [b]) => byName(a ?? "", b ?? ""));
  return parts.map(([value, members]) => {
    const all = whole.get(value) ?? members;
    const extent = `${members.length < all.length ? `${members.length} of ` : ""}${plural(all.length, "node")}`;
    const isWide = label === undefined || whole.size === 1 || members.length > (isDense ? 120 : 12);
    return h(
      "section",
      { class: isWide ? "domain wide" : "domain" },
      h("header", {}, sectionTitle(label, value), h("span", { class: "note" }, extent)),
      h("div", { class: "tiles" }, members.map((node) => tile(node, resource, isDense))),
    );
  });
}

/**
 * @param {string | undefined} label
 * @param {string | undefined} value
 */
function sectionTitle(label, value) {
  if (label === undefined) return h("strong", {}, `Group ${value}`);
  if (value === undefined) return h("strong", {}, `No ${label} label`);
  const attributes = { type: "button", tabindex: -1, "data-label": label, "data-value": value };
  return h("button", { ...attributes, title: `What if all of this ${label} failed?` }, `${label} ${value}`);
}

/**
 * @param {Ledger} node
 * @param {string | undefined} resource
 * @param {boolean} isDense
 */
function tile(node, resource, isDense) {
  const use = useOf(node, resource);
  const state = node.cordoned && node.state === "ready" ? "cordoned" : node.state;
  const flags = [state !== "ready" && state, node.uncoveredCount > 0 && `${node.uncoveredCount} uncovered`].filter(Boolean);
  const figures = use
    ? `${formatPercent(use.used)} of ${use.name} used, ${formatPercent(use.reserve)} in reserve`
    : `no ${resource ?? "capacity"}`;
  const description = [`${node.name}: ${figures}`, ...flags].join(", ");
  const used = Math.min(use?.used ?? 0, 1);
  return h(
    "button",
    {
      class: `tile ${state}${node.uncoveredCount ? " uncovered" : ""}`,
      tabindex: -1,
      title: description,
      "aria-label": !isDense && description,
      "data-node": node.name,
      "--used": used.toFixed(2),
      "--reserve-share": Math.min(use?.reserve ?? 0, 1 - used).toFixed(2),
    },
    !isDense && [
      h("b", {}, shortened(node.name)),
      h("i", { class: "gauge" }),
      h("small", {}, flags.join("\n") || (use ? `${formatPercent(use.used)} ${use.name}` : figures)),
    ],
  );
}

/**
 * Generated names differ at their start or their end, so the middle goes.
 * @param {string} name
 */
function shortened(name) {
  const letters = [...name];
  if (letters.length <= LONGEST_NAME) return name;
  const head = Math.ceil(LONGEST_NAME * 0.6);
  return [...letters.slice(0, head), "…", ...letters.slice(head + 1 - LONGEST_NAME)].join("");
}

/**
 * @param {Ledger} node
 * @param {string | undefined} resource
 */
function useOf(node, resource) {
  let fullest;
  for (const name of resource === undefined ? Object.keys(node.limit) : [resource]) {
    const limit = amountOf(node.limit, name);
    const used = amountOf(node.used, name) / limit;
    if (limit > 0 && (!fullest || used > fullest.used)) {
      fullest = { name, used, reserve: amountOf(node.failoverReserve, name) / limit };
    }
  }
  return fullest;
}
