// One cluster: whether anything is wrong, why, and what fixes it. Then its map, and its maintenance.

import { addressOf, addressWith, chosen } from "../address.js";
import { getCluster, getNodes, getRedundancy, waitForCluster } from "../api.js";
import { h, update } from "../dom.js";
import { byName, plural, resourceNames } from "../format.js";
import { idleFacts, loadBars } from "../load-bars.js";
import { Question } from "../question.js";
import { clusterVerdict, conditionsOf, failsByLabel, keepsReserve, versionOf } from "../verdict.js";
import {
  addressMenu,
  clusterFacts,
  emptyState,
  field,
  note,
  verdictBox,
  warningList,
  whenAnswered,
} from "../widgets.js";
import { Maintenance } from "./maintenance.js";
import { NodeMap, mapLegend } from "./map.js";
import { Panel } from "./panel.js";
import { findRepair, repairReport } from "./repair.js";
import { currentSelection, groupingLabels, nodeMatches, selectionAddress } from "./selection.js";
import { troubleCards } from "./trouble.js";

/** @import { Cluster, Ledger, Redundancy, View } from "../types.js" */
/** @import { Repaired } from "./repair.js" */

const MOST_LISTED = "1000";
const TYPING_PAUSE_MS = 200;
/** A repair is a long search, so a busy cluster is not searched at each change. */
const REPAIR_REST_MS = 10_000;

/**
 * @typedef {object} Loaded
 * @property {Cluster} cluster
 * @property {string} version
 * @property {Ledger[]} nodes
 * @property {Redundancy} redundancy
 * @property {string[]} resources
 * @property {string[]} labels
 */

/** @type {(name: string) => View} */
export const clusterView = (name) => new ClusterView(name);

/** @implements {View} */
class ClusterView {
  /** @type {Loaded | undefined} */
  #loaded;
  /** @type {Question<Repaired>} */
  #repair = new Question(() => this.render(), REPAIR_REST_MS);
  #typingTimer = 0;
  #leaving = new AbortController();

  #map = new NodeMap();
  #panel = new Panel(() => this.render());
  #maintenance = new Maintenance(() => this.render());
  #overview = h("div", { class: "stack" });
  #trouble = h("div", { class: "stack" });
  #fix = h("section", { class: "card", "aria-label": "What fixes it" });
  #filter = h("input", { type: "search", placeholder: "Name, label or state", spellcheck: "false" });
  #menus = h("div", { class: "controls" });
  #found = h("p", { class: "note", role: "status" });
  #mapCard = h(
    "section",
    { class: "card", "aria-label": "Nodes" },
    h("div", { class: "controls" }, field("Filter nodes", this.#filter), this.#menus),
    this.#found,
    mapLegend(),
    this.#map.element,
  );
  #workspace = h(
    "div",
    { class: "workspace" },
    h("div", { class: "stack" }, this.#trouble, this.#fix, this.#maintenance.element, this.#mapCard),
    this.#panel.element,
  );
  element = h("div", { class: "stack" }, this.#overview, this.#workspace);

  /** @param {string} name */
  constructor(name) {
    this.title = name;
    this.#filter.addEventListener("input", () => {
      clearTimeout(this.#typingTimer);
      this.#typingTimer = setTimeout(() => {
        this.#typingTimer = 0;
        location.replace(addressWith({ search: this.#filter.value || undefined }));
      }, TYPING_PAUSE_MS);
    });
    const closeOnEscape = (/** @type {KeyboardEvent} */ { key, target }) => {
      if (key === "Escape" && !(target instanceof HTMLInputElement) && this.#panel.isOpen)
        location.hash = selectionAddress({});
    };
    document.addEventListener("keydown", closeOnEscape, { signal: this.#leaving.signal });
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const cluster = await getCluster(this.title, signal);
    const version = versionOf(cluster);
    if (this.#loaded?.version === version) {
      this.#loaded = { ...this.#loaded, cluster };
      return;
    }
    const [nodes, redundancy] = await Promise.all([
      getNodes(this.title, signal),
      getRedundancy(this.title, { limit: MOST_LISTED }, signal),
    ]);
    nodes.sort((a, b) => byName(a.name, b.name));
    const resources = resourceNames(nodes.map((node) => node.capacity));
    // The verdict must agree with the lists under it, which were read a moment later.
    const { verdict, summary, uncoveredCount, offlineNodes } = redundancy;
    Object.assign(cluster, { verdict, summary, uncoveredCount, offlineNodeCount: offlineNodes.length });
    this.#loaded = {
      cluster,
      version,
      nodes,
      redundancy,
      resources,
      labels: groupingLabels(nodes, cluster.failureDomain),
    };
  }

  /** @param {AbortSignal} signal */
  async wait(signal) {
    if (this.#loaded) await waitForCluster(this.#loaded.cluster, signal);
  }

  render() {
    const loaded = this.#loaded;
    if (!loaded) return;
    const { cluster, nodes, resources, labels } = loaded;
    update(this.#overview, overview(cluster));
    this.#workspace.hidden = !nodes.length;
    update(this.#trouble, troubleCards(loaded));
    this.#renderFix(loaded);
    this.#maintenance.render(loaded);

    const label =
      labels.find((each) => each === chosen("by")) ?? (failsByLabel(cluster) ? cluster.failureDomain : undefined);
    const resource = resources.find((each) => each === chosen("resource"));
    /** @type {(first: string, rest: string[]) => [string, string][]} */
    const choices = (first, rest) => [
      ["", first],
      ...rest.map((each) => /** @type {[string, string]} */ ([each, each])),
    ];
    update(
      this.#menus,
      addressMenu("Shade by", "resource", choices("Fullest resource", resources), resource),
      labels.length > 0 && addressMenu("Group by", "by", choices("Failure domain", labels), label),
    );

    const selection = currentSelection(nodes);
    this.#map.draw({ nodes, shown: this.#filtered(nodes), label, resource });
    this.#map.mark(selection, this.#panel.render(loaded, selection, label, this.#map));
  }

  close() {
    clearTimeout(this.#typingTimer);
    this.#leaving.abort();
    this.#repair.drop();
    this.#panel.close();
    this.#maintenance.close();
  }

  /** @param {Loaded} loaded */
  #renderFix({ cluster, version, nodes }) {
    this.#fix.hidden = cluster.stale || !["down", "at_risk"].includes(cluster.verdict);
    if (this.#fix.hidden) return this.#repair.drop();
    const answer = this.#repair.ask(cluster.name, version, (signal) =>
      findRepair(cluster.name, nodes, undefined, signal),
    );
    update(this.#fix, h("h2", {}, "What fixes it"), whenAnswered(answer, repairReport));
  }

  /** @param {Ledger[]} nodes */
  #filtered(nodes) {
    const typed = chosen("search") ?? "";
    if (!this.#typingTimer && this.#filter.value !== typed) this.#filter.value = typed;
    const shown = typed.trim() ? nodes.filter(nodeMatches(typed.trim())) : nodes;
    update(this.#found, shown !== nodes && `“${typed.trim()}” matches ${plural(shown.length, "node")}.`);
    return shown;
  }
}

/** @param {Cluster} cluster */
function overview(cluster) {
  const summary = h(
    "section",
    { class: cluster.stale ? "card summary stale" : "card summary", "aria-label": "Summary" },
    h(
      "div",
      {},
      h("h1", {}, cluster.name, h("span", { class: "kind" }, ` in pool ${cluster.pool}`)),
      verdictBox(clusterVerdict(cluster), "status"),
      clusterFacts(cluster),
      cluster.nodeCount > 0 &&
        note(h("a", { href: addressOf("plan", { cluster: cluster.name }) }, "How many more fit?")),
    ),
    h(
      "div",
      { class: "amounts" },
      loadBars(cluster, keepsReserve(cluster)),
      warningList([...conditionsOf([cluster]), ...cluster.warnings]),
      idleFacts(cluster),
    ),
  );
  const noMap = "This cluster reports only totals. Add “nodes” to its usage reports to see a map and try failures.";
  return [summary, !cluster.nodeCount && emptyState("No nodes to show", h("p", {}, noMap))];
}
