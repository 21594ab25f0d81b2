// The answer to "what if these nodes failed?".

import { h } from "../dom.js";
import { capitalised, formatAge, formatNumber, nounOf, own, plural } from "../format.js";
import { keepsReserve } from "../verdict.js";
import { foldedTable, note, verdictBox } from "../widgets.js";
import { nodeLink, workloadLink } from "./selection.js";

/** @import { Cluster, Move, Relocation } from "../types.js" */
/** @import { Verdict } from "../verdict.js" */
/** @import { Loaded } from "./cluster.js" */
/** @import { Selection } from "./selection.js" */

/** The panel is too narrow for three columns of long names. */
const LONGEST_NAME_IN_COLUMN = 14;

/**
 * @param {Relocation} relocation
 * @param {Loaded} loaded
 * @param {Selection} selection
 */
export function failureReport(relocation, { cluster, redundancy }, selection) {
  const { stranded, reasons } = relocation;
  const verdict = outcome(relocation);
  const losses = new Set(selection.nodes.flatMap(({ name, labels }) => [name, own(labels, cluster.failureDomain)]));
  const byOrder = stranded.length ? [] : redundancy.atRisk.filter(({ domain }) => losses.has(domain));
  // The answer is that of a plan, which a scheduler need not follow, and which knows no rule that was not modelled.
  const isPromised = cluster.verdict !== "unknown" && !cluster.stale && keepsReserve(cluster) && !byOrder.length;
  const age = formatAge(cluster.reportAgeSeconds);
  return [
    cluster.stale && verdictBox({ tone: "warn", title: `From a stale report, ${age} old` }),
    ...byOrder.slice(0, 1).map(({ domain, workloads }) =>
      verdictBox({
        tone: "bad",
        title: "A plan exists, but the scheduler may not follow it",
        detail: `After the loss of ${domain}, its order can strand ${workloads.join(", ")}.`,
      }),
    ),
    verdictBox(!isPromised && verdict.tone === "good" ? { ...verdict, tone: "unknown" } : verdict, "status"),
    cluster.verdict === "unknown" && !cluster.stale && note(cluster.summary),
    !stranded.length && note(aftermath(relocation, cluster)),
    stranded.length > 0 &&
      foldedTable(
        "Stranded",
        [`Stranded (${formatNumber(stranded.length)})`, "Why"],
        reasons,
        ({ workload, detail }) => [workloadLink(workload), capitalised(detail)],
      ),
    ...names("Lost", relocation.lost),
    ...names("Evicted to make room", relocation.evicted),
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
    ? [foldedTable(title, [`${title} (${formatNumber(workloads.length)})`], workloads, (name) => [workloadLink(name)])]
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
