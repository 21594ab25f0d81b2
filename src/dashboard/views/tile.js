// One node on the map.

import { h } from "../dom.js";
import { amountOf, formatPercent } from "../format.js";

/** @import { Ledger } from "../types.js" */

export const LONGEST_NAME = 24;

const BLANK = h("button", { class: "tile", tabindex: -1 });

/** @param {string} name */
export function blankTile(name) {
  const tile = /** @type {HTMLElement} */ (BLANK.cloneNode());
  tile.setAttribute("data-node", name);
  return tile;
}

/**
 * @param {HTMLElement} tile
 * @param {Ledger} node
 * @param {string | undefined} resource
 * @param {boolean} isDense A dense tile is a bare square, described by its title alone.
 */
export function paintTile(tile, node, resource, isDense) {
  const use = useOf(node, resource);
  const state = node.cordoned && node.state === "ready" ? "cordoned" : node.state;
  const flags = [state !== "ready" && state, node.uncoveredCount > 0 && `${node.uncoveredCount} uncovered`].filter(
    Boolean,
  );
  const figures = use
    ? `${formatPercent(use.used)} of ${use.name} used, ${formatPercent(use.reserve)} in reserve`
    : `no ${resource ?? "capacity"}`;
  const description = [`${node.name}: ${figures}`, ...flags].join(", ");
  if (tile.title === description) return;

  const used = Math.min(use?.used ?? 0, 1);
  tile.title = description;
  tile.style.cssText = `--used:${used.toFixed(2)};--reserve-share:${Math.min(use?.reserve ?? 0, 1 - used).toFixed(2)}`;
  tile.className = `tile ${state}${node.uncoveredCount ? " uncovered" : ""}`;
  if (isDense) return;
  tile.ariaLabel = description;
  tile.replaceChildren(
    h("b", {}, shortened(node.name)),
    h("i", { class: "gauge" }),
    h("small", {}, flags.join("\n") || (use ? `${formatPercent(use.used)} ${use.name}` : figures)),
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
