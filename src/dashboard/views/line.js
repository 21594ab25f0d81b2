// The allocations that wait for room in a pool.

import { getAllocation, getWaiting } from "../api.js";
import { h } from "../dom.js";
import { byName, capitalised, formatNumber } from "../format.js";
import { foldedTable } from "../widgets.js";

/** @import { Allocation } from "../types.js" */

const MOST_LISTED = "200";
/** Each costs the service a trial placement. */
const MOST_EXPLAINED = 4;

/**
 * The oldest that wait, with what the first in each line lacks.
 * @param {string} pool
 * @param {string | undefined} queue
 * @param {AbortSignal} signal
 */
export async function fetchLine(pool, queue, signal) {
  const { items } = await getWaiting({ pool, limit: MOST_LISTED, ...(queue && { queue }) }, signal);
  const firsts = items.filter(({ position }) => position === 1).slice(0, MOST_EXPLAINED);
  await Promise.all(firsts.map(async (first) => (first.lacks = (await getAllocation(first.id, signal)).lacks)));
  return items.sort((a, b) => a.position - b.position || byName(a.queue, b.queue));
}

/**
 * @param {Allocation[]} items
 * @param {number} total
 */
export function lineTable(items, total) {
  const row = (/** @type {Allocation} */ { id, queue, cluster, position, since, lacks }) => [
    [
      `${formatNumber(position)} in ${queue}`,
      h("small", {}, `${id} for ${cluster ?? "any cluster"}, since ${new Date(since).toLocaleString()}`),
    ],
    lacks ? capitalised(lacks.limit ?? lacks.detail) : position > 1 && "Its turn",
  ];
  return foldedTable("Waiting", ["Place", "Waits for"], items, row, Math.max(total, items.length));
}
