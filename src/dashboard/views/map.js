// The map of a cluster's nodes. Tiles outlive refreshes and only changed ones are repainted, so 10,000 stay quick.

import { h } from "../dom.js";
import { byName, formatNumber, nounOf, own, plural } from "../format.js";
import { legend } from "../load-bars.js";
import { LONGEST_LABEL, labelsOf } from "./labels.js";
import { neighbour } from "./map-keys.js";
import { selectionAddress } from "./selection.js";
import { blankTile, paintTile } from "./tile.js";

/** @import { Ledger, Move } from "../types.js" */
/** @import { Selection } from "./selection.js" */

/** Above this many nodes, names give way to small squares. */
const MOST_NAMED_TILES = 200;
/** Over a screenful, so that the top of a large map shows at once and the page answers while the rest fills in. */
const TILES_PER_FRAME = 2000;
/** The browser lays out only the blocks that are in sight. */
const TILES_PER_BLOCK = 500;

/**
 * @typedef {object} Drawing
 * @property {Ledger[]} nodes
 * @property {Ledger[]} shown Those that the search leaves.
 * @property {string | undefined} label What to group by. Without it, nodes are set out by failover group.
 * @property {string | undefined} resource What to shade by. Without it, each node's fullest.
 */

/** @typedef {{ label?: string, value?: string, members: Ledger[], total: number }} Section */

export class NodeMap {
  element = h("div", { class: "map", role: "group", "aria-label": "Node map; arrow keys move" });
  /** @type {Drawing | undefined} */
  #drawn;
  /** @type {Map<string, HTMLElement>} */
  #tiles = new Map();
  /** @type {HTMLElement[]} */
  #marked = [];
  /** @type {HTMLElement | null} The map is one stop for the Tab key, however many nodes it has. */
  #tabStop = null;
  #selected = "";
  #layout = "";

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
    const sections = sectionsOf(drawing);
    const layout = JSON.stringify(sections.map((each) => ({ ...each, members: each.members.map(({ name }) => name) })));
    if (layout !== this.#layout) this.#layOut(sections, isDense);
    this.#layout = layout;

    const nodes = sections.flatMap(({ members }) => members);
    const labels = labelsOf(isDense ? [] : nodes.map(({ name }) => name));
    const paintFrom = (/** @type {number} */ start) => {
      if (this.#drawn !== drawing) return;
      const end = start + TILES_PER_FRAME;
      for (const node of nodes.slice(start, end)) {
        const tile = this.#tiles.get(node.name);
        if (tile) paintTile(tile, node, drawing.resource, labels.get(node.name));
      }
      this.element.ariaBusy = String(end < nodes.length);
      if (end < nodes.length) requestAnimationFrame(() => setTimeout(() => paintFrom(end)));
    };
    paintFrom(0);
  }

  /**
   * @param {Section[]} sections
   * @param {boolean} isDense
   */
  #layOut(sections, isDense) {
    const stop = this.#tabStop?.dataset;
    const hadFocus = this.element.contains(document.activeElement);
    let longest = 0;
    this.#tiles.clear();
    const elements = sections.map(({ label, value, members, total }) => {
      const blocks = Array.from({ length: Math.ceil(members.length / TILES_PER_BLOCK) }, () =>
        h("div", { class: "tiles" }),
      );
      members.forEach(({ name }, index) => {
        this.#tiles.set(name, blocks[Math.floor(index / TILES_PER_BLOCK)].appendChild(blankTile(name)));
        longest = Math.max(longest, name.length);
      });
      const extent = `${members.length < total ? `${formatNumber(members.length)} of ` : ""}${plural(total, "node")}`;
      const isWide = label === undefined || sections.length === 1 || members.length > (isDense ? 120 : 12);
      const header = h("header", {}, sectionTitle(label, value), h("span", { class: "note" }, extent));
      return h("section", { class: isWide ? "domain wide" : "domain" }, header, blocks);
    });
    this.element.classList.toggle("dense", isDense);
    this.element.style.setProperty("--name-length", String(Math.min(longest, LONGEST_LABEL)));
    this.element.replaceChildren(...elements);

    const isStop = (/** @type {HTMLElement} */ { dataset }) =>
      dataset.node === stop?.node && dataset.value === stop?.value;
    const kept = stop && [...this.element.querySelectorAll("button")].find(isStop);
    this.#setTabStop(kept ?? this.element.querySelector("button"));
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

    const isNew = selection?.title !== this.#selected;
    this.#selected = selection?.title ?? "";
    if (!isNew || !failing.length) return;
    const isFromElsewhere = !this.element.contains(document.activeElement);
    if (isFromElsewhere) this.#setTabStop(failing[0]);
    // A small square at the edge of the screen is easy to miss.
    failing[0].scrollIntoView({ block: isFromElsewhere && this.element.matches(".dense") ? "center" : "nearest" });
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
    ["silent", "Silent"],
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
 * @returns {Section[]}
 */
function sectionsOf({ nodes, shown, label }) {
  const keyOf = (/** @type {Ledger} */ node) => (label === undefined ? node.group : own(node.labels, label));
  const whole = Map.groupBy(nodes, keyOf);
  return [...(shown === nodes ? whole : Map.groupBy(shown, keyOf))]
    .map(([value, members]) => ({ label, value, members, total: whole.get(value)?.length ?? 0 }))
    .sort((a, b) => byName(a.value ?? "", b.value ?? ""));
}

/**
 * @param {string | undefined} label
 * @param {string | undefined} value
 */
function sectionTitle(label, value) {
  if (label === undefined) return h("strong", {}, `Group ${value}`);
  if (value === undefined) return h("strong", {}, `No ${nounOf(label)} label`);
  const attributes = { type: "button", tabindex: -1, "data-label": label, "data-value": value };
  return h(
    "button",
    { ...attributes, title: `What if all of this ${nounOf(label)} failed?` },
    `${nounOf(label)} ${value}`,
  );
}
