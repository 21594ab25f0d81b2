// What the address picks in a cluster: one node, all that share a label's value, a workload or an owner.

import { addressWith, chosen } from "../address.js";
import { h } from "../dom.js";
import { byName, formatNumber, nounOf, own } from "../format.js";

/** @import { Ledger } from "../types.js" */

/**
 * @typedef {object} Selection
 * @property {string} title
 * @property {Ledger[]} nodes Empty if the address names something that is gone.
 * @property {Ledger} [node] Set if one node was picked by name.
 * @property {object} remove The same nodes, as a what-if names them.
 */

/** @typedef {{ node?: string, label?: string, value?: string, workload?: string, owner?: string }} Target */

const MOST_LINKS = 40;

/**
 * @param {Ledger[]} all
 * @returns {Selection | undefined}
 */
export function currentSelection(all) {
  const [name, label, value] = ["node", "label", "value"].map(chosen);
  if (name !== undefined) {
    const nodes = all.filter((node) => node.name === name);
    return { title: `node ${name}`, nodes, node: nodes[0], remove: { nodes: [name] } };
  }
  if (label === undefined || value === undefined) return undefined;
  const nodes = all.filter((node) => own(node.labels, label) === value);
  return { title: `${nounOf(label)} ${value}`, nodes, remove: { labels: { [label]: value } } };
}

/** @param {Target} target */
export function selectionAddress({ node, label, value, workload, owner }) {
  return addressWith({ node, label, value, workload, owner });
}

/** @param {string} workload */
export function workloadLink(workload) {
  return h("a", { href: selectionAddress({ workload }) }, workload);
}

/** @param {string[]} nodes */
export function nodeLinks(nodes) {
  const links = nodes.slice(0, MOST_LINKS).flatMap((node, index) => [index > 0 && ", ", nodeLink(node)]);
  return [...links, nodes.length > MOST_LINKS && ` and ${formatNumber(nodes.length - MOST_LINKS)} more`];
}

/** @param {string} node */
export function nodeLink(node) {
  return h("a", { href: selectionAddress({ node }) }, node);
}

/**
 * The labels, other than the failure domain's, that put several nodes together.
 * @param {Ledger[]} nodes
 * @param {string} failureDomain
 */
export function groupingLabels(nodes, failureDomain) {
  /** @type {Map<string, Set<string>>} */
  const values = new Map();
  /** @type {Set<string>} */
  const shared = new Set();
  for (const node of nodes) {
    for (const [label, value] of Object.entries(node.labels)) {
      const seen = values.get(label) ?? new Set();
      if (seen.has(value)) shared.add(label);
      values.set(label, seen.add(value));
    }
  }
  shared.delete(failureDomain);
  return [...shared].sort(byName);
}

/**
 * @param {string} search
 * @returns {(node: Ledger) => boolean}
 */
export function nodeMatches(search) {
  const part = search.toLowerCase();
  return (node) => {
    const labels = Object.entries(node.labels).map(([label, value]) =>
      part.includes("=") ? `${label}=${value}` : value,
    );
    return (
      node.state === part ||
      (node.silent && part === "silent") ||
      [node.name, ...labels].some((text) => text.toLowerCase().includes(part))
    );
  };
}
