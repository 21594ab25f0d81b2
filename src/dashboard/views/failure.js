// The answer to "what if these nodes failed?".

import { h } from "../dom.js";
import { formatAge, formatNumber, nounOf, plural } from "../format.js";
import { keepsReserve } from "../verdict.js";
import { foldedTable, note, verdictBox } from "../widgets.js";
import { nodeLink } from "./selection.js";

/** @import { Cluster, Move, Relocation } from "../types.js" */
/** @import { Verdict } from "../verdict.js" */
/** @import { Selection } from "./selection.js" */

/** The panel is too narrow for three columns of long names. */
const LONGEST_NAME_IN_COLUMN = 14;

/**
 * @param {Relocation} relocation
 * @param {Cluster} cluster
 * @param {Selection} selection
 */
export function failureReport(relocation, cluster, selection) {
  const verdict = outcome(relocation);
  const isPromised = !cluster.stale && keepsReserve(cluster);
  const age = formatAge(cluster.reportAgeSeconds);
  return [
    cluster.stale && verdictBox({ tone: "warn", title: `From a stale report, ${age} old` }),
    verdictBox(!isPromised && verdict.tone === "good" ? { ...verdict, tone: "unknown" } : verdict, "status"),
    !relocation.stranded.length && note(aftermath(relocation, cluster)),
    ...names("Stranded", relocation.stranded),
    ...names("Lost", relocation.lost),
    ...transfers("Moves", relocation.moves, !selection.node),
    ...transfers("New secondaries", relocation.newSecondaries, !selection.node),
  ];
}

/**
 * @param {Relocation} relocation
 * @returns {Verdict}
 */
function outcome({ moves, stranded, lost, proven }) {
  const moving = `${moves.length ? plural(moves.length, "workload") : "No workload"} would move`;
  if (stranded.length) {
    const certainty = proven ? "No arrangement fits them all." : "The search gave up, so an arrangement may exist.";
    const detail = `${certainty} ${moving}.`;
    return { tone: "bad", title: `${plural(stranded.length, "workload")} would be stranded`, detail };
  }
  if (lost.length) {
    const detail = `With recovery “none”, a workload dies with its node. ${moving}, and none would be stranded.`;
    return { tone: "warn", title: `${plural(lost.length, "workload")} would be lost`, detail };
  }
  if (!moves.length) return { tone: "unknown", title: "Nothing to move", detail: "No listed workload runs here." };
  const destinations = plural(new Set(moves.map((move) => move.to)).size, "node");
  return { tone: "good", title: "Nothing would be stranded", detail: `${moving} to ${destinations}.` };
}

/**
 * @param {Relocation} relocation
 * @param {Cluster} cluster
 */
function aftermath({ redundantAfter }, { failureDomain, workloadCount }) {
  if (failureDomain === "none") return "Failover is off here, so nothing keeps this room free.";
  if (!workloadCount) return undefined;
  return redundantAfter
    ? `Afterwards, protected workloads would still be covered against the loss of another ${nounOf(failureDomain)}.`
    : `Afterwards, some workloads would not be covered against the loss of another ${nounOf(failureDomain)}.`;
}

/**
 * @param {string} title
 * @param {string[]} workloads
 */
function names(title, workloads) {
  return workloads.length
    ? [foldedTable(title, [`${title} (${formatNumber(workloads.length)})`], workloads, (name) => [name])]
    : [];
}

/**
 * @param {string} title
 * @param {Move[]} moves
 * @param {boolean} showsSource
 */
function transfers(title, moves, showsSource) {
  if (!moves.length) return [];
  const hasColumn = showsSource && moves.every(({ from }) => from.length <= LONGEST_NAME_IN_COLUMN);
  const headings = [`${title} (${formatNumber(moves.length)})`, ...(hasColumn ? ["From"] : []), "To"];
  const row = (/** @type {Move} */ { workload, from, to }) =>
    hasColumn
      ? [workload, from, nodeLink(to)]
      : [[workload, showsSource && h("small", {}, `from ${from}`)], nodeLink(to)];
  return [foldedTable(title, headings, moves, row)];
}
