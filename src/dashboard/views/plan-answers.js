// Forecasts, dry runs and refusals in words.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { capitalised, formatNumber, formatResource, formatSize, plural, resourceNames } from "../format.js";
import { conditionsOf } from "../verdict.js";
import { foldedTable, note, table, verdictBox, warningList } from "../widgets.js";

/** @import { Cluster, DryRun, Forecast, Problem } from "../types.js" */

/**
 * The reasons why an answer would not mean "and all of it survives a failure".
 * @param {URLSearchParams} params
 * @param {Cluster[]} clusters
 */
export function caveats(params, clusters) {
  return [
    ...(params.has("ignoreFailover") ? ["Failover is ignored, so this may use the room that is kept for it."] : []),
    ...(params.get("recovery") === "none" ? ["These workloads would die with their nodes."] : []),
    ...clusters
      .filter(({ verdict }) => !["safe", "likely"].includes(verdict))
      .map(({ name, summary }) => `In ${name}: ${summary}`),
    ...conditionsOf(clusters),
  ];
}

/**
 * @param {Forecast} forecast
 * @param {URLSearchParams} params
 * @param {string[]} warnings
 */
export function forecastAnswer({ count, complete, tiers, refusal, after }, params, warnings) {
  const number = `${complete ? "" : "At least "}${plural(count, "more fits", "more fit")}`;
  const title = count || !complete ? `${number}${params.has("tiered") ? ", counting smaller sizes" : ""}` : "None fit";
  const detail = refusal
    ? `Limiting cause: ${limitingCause(refusal)}.`
    : "Counting stopped at its limit, before anything was refused.";
  const names = resourceNames([after.loadLine, after.allocated]);
  return [
    verdictBox({ tone: !count && complete ? "bad" : warnings.length ? "warn" : "good", title, detail }),
    warningList(warnings),
    count > 0 &&
      foldedTable("Tiers", ["Size", "#Count"], tiers, (tier) => [formatSize(tier.resources), formatNumber(tier.count)]),
    ...(refusal ? [h("h3", {}, "What stops the next one"), ...reasonsOf(refusal)] : []),
    count > 0 && h("h3", {}, "With all of them placed"),
    count > 0 &&
      table(
        "Load afterwards",
        ["Resource", "#Allocated", "#Load line"],
        names.map((name) => [name, formatResource(after.allocated, name), formatResource(after.loadLine, name)]),
      ),
  ];
}

/**
 * @param {DryRun} dryRun
 * @param {string[]} known
 */
export function dryRunAnswer({ placements, warnings, evicted = [] }, known) {
  const all = [...known, ...warnings, ...(evicted.length ? [`It would evict ${evicted.join(", ")}.`] : [])];
  /** @type {(cluster: string, node: string) => HTMLElement} */
  const link = (cluster, node) => h("a", { href: addressOf("cluster", { name: cluster, node }) }, node);
  const title = `${plural(placements.length, "workload")} would be placed in ${placements[0].cluster}`;
  return [
    verdictBox({ tone: all.length ? "warn" : "good", title }),
    warningList(all),
    foldedTable(
      "Placements",
      ["Workload", "Node", "Fails over to"],
      placements,
      ({ workload, cluster, node, failoverNode }) => [
        workload,
        link(cluster, node),
        failoverNode ? link(cluster, failoverNode) : "Nowhere",
      ],
    ),
  ];
}

/** @param {Problem} problem */
export function refusedAnswer(problem) {
  if (problem.status !== 409) {
    return [verdictBox({ tone: "warn", title: "The question was not accepted", detail: problem.detail })];
  }
  const certainty = problem.proven
    ? "No arrangement of this request exists."
    : "None was found, though an arrangement may exist.";
  return [
    verdictBox({ tone: "bad", title: "It would be refused", detail: `Limiting cause: ${limitingCause(problem)}.` }),
    ...reasonsOf(problem),
    problem.proven !== undefined && note(certainty),
  ];
}

/** @param {Problem} problem */
function commonestFirst({ reasons = [] }) {
  return reasons.toSorted((a, b) => b.nodes - a.nodes);
}

/** @param {Problem} problem */
function limitingCause(problem) {
  return problem.limit ?? problem.detail;
}

/** @param {Problem} problem */
function reasonsOf(problem) {
  const reasons = commonestFirst(problem);
  const rows = reasons.map((reason) => [capitalised(reason.detail), formatNumber(reason.nodes)]);
  return [
    rows.length > 0 && table("Reasons", ["First reason on each node", "#Nodes"], rows),
    problem.limit && note(problem.detail),
  ];
}
