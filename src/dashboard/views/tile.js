// One node on the map.

import { h } from "../dom.js";
import { amountOf, formatPercent } from "../format.js";

import { labelsOf } from "./labels.js";

/** @import { Ledger } from "../types.js" */

const MOST_DEVICES_DRAWN = 16;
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
 * @param {string | undefined} label Without one it is a bare square, described by its title alone.
 */
export function paintTile(tile, node, resource, label) {
  const use = useOf(node, resource);
  const state =
    node.state === "offline" ? node.state : node.silent ? "silent" : node.cordoned ? "cordoned" : node.state;
  const flags = [
    state !== "ready" && state,
    node.overcommitted && "overcommitted",
    node.uncoveredCount > 0 && `${node.uncoveredCount} ${state === "offline" ? "down" : "uncovered"}`,
  ].filter(Boolean);
  const shares = (Object.values(node.devices)[0] ?? []).map((amount) => amountOf({ amount }, "amount"));
  const figures = use
    ? `${formatPercent(use.used)} of ${use.name} used, ${formatPercent(use.reserve)} in reserve`
    : `no ${resource ?? "capacity"}`;
  const devices = shares.length > 0 && `devices at ${shares.map(formatPercent).join(" ")}`;
  const description = [`${node.name}: ${figures}`, ...flags, devices].filter(Boolean).join(", ");
  if (tile.title === description) return;

  const used = Math.min(use?.used ?? 0, 1);
  tile.title = description;
  tile.style.cssText = `--used:${used.toFixed(2)};--reserve-share:${Math.min(use?.reserve ?? 0, 1 - used).toFixed(2)}`;
  tile.className = `tile ${state}${node.uncoveredCount ? " uncovered" : ""}`;
  if (label === undefined) return;
  tile.ariaLabel = description;
  tile.replaceChildren(
    h("b", {}, label),
    h("i", { class: "gauge" }),
    h(
      "span",
      { class: "devices" },
      shares.slice(0, MOST_DEVICES_DRAWN).map((share) => h("i", { "--held": share })),
    ),
    h("small", {}, flags.join("\n") || (use ? `${formatPercent(use.used)} ${use.name}` : figures)),
  );
}

/**
 * A picture of a few nodes, which cannot be selected.
 * @param {Ledger[]} nodes
 * @param {string[]} arrivals A node's name for each workload that it takes.
 */
export function tileGrid(nodes, arrivals) {
  const labels = labelsOf(nodes.map(({ name }) => name));
  const tiles = nodes.map((node) => {
    const tile = h("div", {
      role: "img",
      "data-takes": arrivals.filter((name) => name === node.name).length || undefined,
    });
    paintTile(tile, node, undefined, labels.get(node.name));
    return tile;
  });
  return h(
    "div",
    { class: "tiles", "--name-length": Math.max(0, ...[...labels.values()].map(({ length }) => length)) },
    tiles,
  );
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
