// What is down now, and why a loss would strand something, in the API's words.

import { h } from "../dom.js";
import { capitalised, formatSize, plural } from "../format.js";
import { foldedTable, note } from "../widgets.js";
import { nodeLink, nodeLinks, workloadLink } from "./selection.js";

/** @import { Risk, Uncovered } from "../types.js" */
/** @import { Loaded } from "./cluster.js" */

const DOWN_REASONS = ["displaced", "pending"];
const MOST_DOMAINS = 5;

/** @param {Loaded} loaded */
export function troubleCards({ cluster, nodes, redundancy }) {
  const { uncovered, uncoveredCount, offlineNodes, lost, notes } = redundancy;
  const down = uncovered.filter(({ reason }) => DOWN_REASONS.includes(reason));
  const exposed = uncovered.slice(down.length);
  const silent = nodes.filter((node) => node.silent).map((node) => node.name);
  const risks = redundancy.risks.filter(({ domains }) => domains.length);
  /** @type {(title: string, ...body: import("../dom.js").Child[]) => HTMLElement | false} */
  const card = (title, ...body) =>
    body.some(Boolean) && h("section", { class: "card", "aria-label": title }, h("h2", {}, title), body);
  /** @type {(state: string, names: string[]) => HTMLElement | false} */
  const named = (state, names) =>
    names.length > 0 && h("p", {}, h("b", {}, `${plural(names.length, "node")} ${state}: `), nodeLinks(names));
  return [
    card(
      "Down now",
      named("offline", offlineNodes),
      down.length > 0 && uncoveredTable("Down workloads", down, exposed.length ? down.length : uncoveredCount),
      lost.length > 0 &&
        foldedTable(
          "Lost workloads",
          ["Unprotected, so nothing restarts them"],
          lost,
          (name) => [workloadLink(name)],
          Math.max(cluster.lostCount, lost.length),
        ),
    ),
    card(
      "Why it may not survive a loss",
      named("silent", silent),
      risks.length > 0 && foldedTable("Risks", ["Owner", "In the loss of", "Why", "What would help"], risks, riskRow),
      exposed.length > 0 && uncoveredTable("Uncovered workloads", exposed, uncoveredCount - down.length),
    ),
    card("Good to know", ...notes.map((text) => note(text))),
  ];
}

/** @param {Risk} risk */
function riskRow({ owner, workloads, domains, why, remedy }) {
  const more = domains.length > MOST_DOMAINS ? ` and ${domains.length - MOST_DOMAINS} more` : "";
  const losses = domains.slice(0, MOST_DOMAINS).join(", ") + more;
  return [[owner, h("small", {}, plural(workloads, "workload"))], losses, capitalised(why), capitalised(remedy)];
}

/**
 * @param {string} label
 * @param {Uncovered[]} entries
 * @param {number} total
 */
function uncoveredTable(label, entries, total) {
  const row = (/** @type {Uncovered} */ { workload, node, detail, resources }) => [
    [workloadLink(workload), h("small", {}, formatSize(resources))],
    node ? nodeLink(node) : "None",
    capitalised(detail),
  ];
  return foldedTable(label, ["Workload", "Node", "Why"], entries, row, total);
}
