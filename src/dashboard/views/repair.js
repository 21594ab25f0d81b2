// The smallest fix for a risk or a refusal, as the nodes before and after it.

import { askRemedy } from "../api.js";
import { h } from "../dom.js";
import { byName, capitalised, formatSize, own, plural } from "../format.js";
import { foldedTable, note, verdictBox, warningList } from "../widgets.js";
import { commandBox, moveLine, moveTable } from "./moves.js";
import { tileGrid } from "./tile.js";

/** @import { Ledger, Repair } from "../types.js" */

/** @typedef {{ cluster: string, before: Ledger[], repair: Repair, isForRequest: boolean }} Repaired */

/** A larger cluster shows only the nodes that the repair concerns. */
const LARGEST_SHOWN_WHOLE = 12;
const MOST_TILES = 24;
const MOST_KINDS = 4;

/**
 * A node like these, in whichever failure domain the service chooses.
 * @param {Ledger[]} alike
 */
function kindOf(alike) {
  const [{ name, domain, capacity, baseline, group, taints, labels }] = alike;
  const shared = Object.entries(labels).filter(
    ([key, value]) => value !== name && value !== domain && alike.every((node) => own(node.labels, key) === value),
  );
  return { capacity, baseline, group, taints, labels: Object.fromEntries(shared) };
}

/**
 * It offers more of the commonest kinds of node, which the service takes only where moves will not do.
 * @param {string} cluster
 * @param {Ledger[]} before
 * @param {object[] | undefined} workloads A refused request.
 * @param {AbortSignal} signal
 * @returns {Promise<Repaired>}
 */
export async function findRepair(cluster, before, workloads, signal) {
  const ready = before.filter(({ state }) => state === "ready");
  const kinds = [
    ...Map.groupBy(ready, ({ capacity, group, taints }) => JSON.stringify([capacity, group, taints])).values(),
  ];
  const add = kinds
    .sort((a, b) => b.length - a.length)
    .slice(0, MOST_KINDS)
    .map(kindOf);
  /** @type {Repair} */
  const repair = await askRemedy(cluster, "repairs", { add, workloads, includeNodes: true }, signal);
  return { cluster, before, repair, isForRequest: Boolean(workloads) };
}

/** @param {Repaired} repaired */
export function repairReport({ cluster, before, repair, isForRequest }) {
  const { moves, add, advice, redundantAfter, minimal, complete } = repair;
  const bought = add.reduce((sum, { count }) => sum + count, 0);
  const steps = [
    bought > 0 && `add ${plural(bought, "node")}`,
    moves.length > 0 && `move ${plural(moves.length, "workload")}`,
  ];
  const plan = capitalised(steps.filter(Boolean).join(", then "));
  const title = plan
    ? plan + (redundantAfter ? "" : ", which mends only a part")
    : redundantAfter
      ? "Nothing need move"
      : "No repair was found";
  const outcome = `${isForRequest && redundantAfter ? "The request then fits. " : ""}Afterwards: ${repair.summary}`;
  return [
    verdictBox({ tone: redundantAfter ? "step" : "warn", title, detail: plan && outcome }),
    note(plan && minimal && "No less would do. ", !complete && "The search ran out of its budget."),
    ...add.map(({ count, capacity, labels }) =>
      h(
        "p",
        {},
        `${plural(count, "node")} with ${formatSize(capacity)}`,
        Object.entries(labels).map(([key, value]) => `, ${key}=${value}`),
      ),
    ),
    plan && beforeAndAfter(before, repair),
    moveTable(cluster, moves),
    bought > 0
      ? note("Once the new nodes report, ask again for any moves and their command.")
      : moves.length > 0 && commandBox(moveLine(cluster, moves)),
    warningList(repair.warnings),
    advice.length > 0 &&
      foldedTable("Advice", ["Workload", "What would help"], advice, ({ workload, detail }) => [
        workload,
        capitalised(detail),
      ]),
  ];
}

/**
 * @param {Ledger[]} before
 * @param {Repair} repair
 */
function beforeAndAfter(before, { moves, nodes: after }) {
  const known = new Map(before.map(({ name, used }) => [name, JSON.stringify(used)]));
  const concerned = new Set([
    ...moves.flatMap(({ from, to }) => [from, to]),
    ...before.filter((node) => node.uncoveredCount).map(({ name }) => name),
    ...after.filter(({ name, used }) => known.get(name) !== JSON.stringify(used)).map(({ name }) => name),
  ]);
  const names =
    after.length <= LARGEST_SHOWN_WHOLE ? after.map(({ name }) => name) : [...concerned].slice(0, MOST_TILES);
  /** @type {(title: string, nodes: Ledger[], arrivals: string[]) => HTMLElement} */
  const side = (title, nodes, arrivals) => {
    const shown = nodes.filter(({ name }) => names.includes(name));
    shown.sort((a, b) => Number(known.has(b.name)) - Number(known.has(a.name)) || byName(a.name, b.name));
    const extent =
      shown.length < nodes.length && h("span", { class: "note" }, `${shown.length} of ${plural(nodes.length, "node")}`);
    return h(
      "section",
      { class: "domain", "aria-label": title },
      h("header", {}, h("strong", {}, title), extent),
      tileGrid(shown, arrivals),
    );
  };
  return h(
    "div",
    { class: "comparison" },
    side("Before", before, []),
    side(
      "After",
      after,
      moves.map(({ to }) => to),
    ),
  );
}
