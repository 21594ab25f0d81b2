// One cluster: its verdict, its uncovered workloads, the map, and a panel for what is selected on the map.

import { addressOf, addressWith, chosen } from "../address.js";
import { askWhatIf, getCluster, getNodes, getRedundancy, getWorkloads } from "../api.js";
import { h, update } from "../dom.js";
import { byName, nounOf, plural, resourceNames, sentence } from "../format.js";
import { loadBars } from "../load-bars.js";
import { Question } from "../question.js";
import { clusterVerdict, failsByLabel, keepsReserve } from "../verdict.js";
import { addressMenu, clusterFacts, emptyState, field, note, verdictBox, whenAnswered } from "../widgets.js";
import { failureReport } from "./failure.js";
import { nodeLedger } from "./ledger.js";
import { NodeMap, mapLegend } from "./map.js";
import { currentSelection, groupingLabels, nodeMatches, selectionAddress } from "./selection.js";
import { uncoveredTable, workloadTable } from "./workloads.js";

/** @import { Cluster, Ledger, Page, Redundancy, Relocation, View, Workload } from "../types.js" */
/** @import { Selection } from "./selection.js" */

const MOST_UNCOVERED = 1000;
const MOST_RESIDENTS = "500";
const MOST_MATCHES = "100";
const TYPING_PAUSE_MS = 200;

/** @typedef {{ cluster: Cluster, nodes: Ledger[], redundancy: Redundancy, resources: string[], labels: string[] }} Loaded */

/** @type {(name: string) => View} */
export const clusterView = (name) => new ClusterView(name);

/** @implements {View} */
class ClusterView {
  /** @type {Loaded | undefined} */
  #loaded;
  /** @type {Question<Relocation>} */
  #failure = new Question(() => this.render());
  /** @type {Question<Page<Workload>>} */
  #residents = new Question(() => this.render());
  /** @type {Question<Page<Workload>>} */
  #matches = new Question(() => this.render());
  #typingTimer = 0;
  #leaving = new AbortController();

  #map = new NodeMap();
  #overview = h("div", { class: "stack" });
  #search = h("input", { type: "search", placeholder: "Node, label or workload", spellcheck: "false" });
  #menus = h("div", { class: "controls" });
  #found = h("div", { class: "found" });
  #panel = h("aside", { class: "card panel", "aria-label": "Selection" });
  #uncovered = h("section", { class: "card" });
  #mapCard = h(
    "section",
    { class: "card", "aria-label": "Nodes" },
    h("div", { class: "controls" }, field("Search", this.#search), this.#menus),
    this.#found,
    mapLegend(),
    this.#map.element,
  );
  #workspace = h(
    "div",
    { class: "workspace" },
    h("div", { class: "stack" }, this.#uncovered, this.#mapCard),
    this.#panel,
  );
  element = h("div", { class: "stack" }, this.#overview, this.#workspace);

  /** @param {string} name */
  constructor(name) {
    this.title = name;
    this.#search.addEventListener("input", () => {
      clearTimeout(this.#typingTimer);
      this.#typingTimer = setTimeout(() => {
        this.#typingTimer = 0;
        location.replace(addressWith({ search: this.#search.value || undefined }));
      }, TYPING_PAUSE_MS);
    });
    document.addEventListener("keydown", (event) => this.#onKey(event), { signal: this.#leaving.signal });
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const before = this.#loaded;
    const cluster = await getCluster(this.title, signal);
    if (before?.cluster.revision === cluster.revision && before.cluster.summary === cluster.summary) {
      this.#loaded = { ...before, cluster };
      return;
    }
    const [nodes, redundancy] = await Promise.all([
      getNodes(this.title, signal),
      getRedundancy(this.title, MOST_UNCOVERED, signal),
    ]);
    nodes.sort((a, b) => byName(a.name, b.name));
    const resources = resourceNames(nodes.map((node) => node.capacity));
    // The verdict must agree with the list under it, which was read a moment later.
    const { verdict, summary, uncoveredCount } = redundancy;
    Object.assign(cluster, { verdict, summary, uncoveredCount });
    this.#loaded = { cluster, nodes, redundancy, resources, labels: groupingLabels(nodes, cluster.failureDomain) };
  }

  render() {
    if (!this.#loaded) return;
    const { cluster, nodes, redundancy, resources, labels } = this.#loaded;
    update(this.#overview, overview(this.#loaded));
    this.#workspace.hidden = !nodes.length;
    this.#uncovered.hidden = !redundancy.uncoveredCount;
    update(this.#uncovered, h("h2", {}, "Uncovered workloads"), uncoveredTable(redundancy));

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
    const shown = this.#renderSearch(cluster, nodes);
    const failure = this.#renderPanel(cluster, selection, label);
    this.#map.draw({ nodes, shown, label, resource });
    this.#map.mark(selection, failure?.moves ?? []);
  }

  close() {
    clearTimeout(this.#typingTimer);
    this.#leaving.abort();
    for (const question of [this.#failure, this.#residents, this.#matches]) question.drop();
  }

  /**
   * @param {Cluster} cluster
   * @param {Ledger[]} nodes
   * @returns {Ledger[]} The nodes to show.
   */
  #renderSearch(cluster, nodes) {
    const typed = chosen("search") ?? "";
    if (!this.#typingTimer && this.#search.value !== typed) this.#search.value = typed;
    const search = typed.trim();
    if (!search) {
      this.#matches.drop();
      update(this.#found);
      return nodes;
    }
    const answer = this.#matches.ask(search, cluster.revision, (signal) =>
      getWorkloads(cluster.name, { search, limit: MOST_MATCHES }, signal),
    );
    const hosts = new Set(answer.value?.items.map((workload) => workload.node));
    const matching = new Set(nodes.filter(nodeMatches(search)));
    update(
      this.#found,
      whenAnswered(answer, ({ items, next }) => {
        const workloads = `${next ? "more than " : ""}${plural(items.length, "workload")}`;
        return [
          h("p", { role: "status" }, `“${search}” matches ${plural(matching.size, "node")} and ${workloads}.`),
          items.length > 0 && workloadTable("Matching workloads", items, cluster, { showsNode: true }),
        ];
      }),
    );
    return nodes.filter((node) => matching.has(node) || hosts.has(node.name));
  }

  /**
   * @param {Cluster} cluster
   * @param {Selection | undefined} selection
   * @param {string | undefined} label
   */
  #renderPanel(cluster, selection, label) {
    this.#panel.classList.toggle("open", Boolean(selection));
    if (!selection) {
      this.#failure.drop();
      update(this.#panel, invitation(label));
      return undefined;
    }
    const { title, nodes, node, remove } = selection;
    const close = h("a", { class: "button", href: selectionAddress({}) }, "Close");
    const isDown = nodes.length > 0 && nodes.every(({ state }) => state === "offline");
    const question = isDown ? `If ${title} stays offline` : `If ${title} failed`;
    const heading = h("header", { class: "heading" }, h("h2", {}, question), close);
    if (!nodes.length) {
      update(this.#panel, heading, note(`This cluster has no ${title}. It may have been decommissioned.`));
      return undefined;
    }
    const failure = this.#failure.ask(remove, cluster.revision, (signal) => askWhatIf(cluster.name, remove, signal));
    const report = whenAnswered(failure, (relocation) => failureReport(relocation, cluster, selection));
    update(
      this.#panel,
      heading,
      h("div", { class: "stack tight" }, report),
      node && [...nodeLedger(node), ...this.#residentsOf(cluster, node)],
    );
    return failure.value;
  }

  /**
   * @param {Cluster} cluster
   * @param {Ledger} node
   */
  #residentsOf(cluster, node) {
    if (!node.workloadCount) return [];
    const answer = this.#residents.ask(node.name, cluster.revision, (signal) =>
      getWorkloads(cluster.name, { node: node.name, limit: MOST_RESIDENTS }, signal),
    );
    return [
      h("h3", {}, `${plural(node.workloadCount, "workload")} here`),
      ...whenAnswered(answer, ({ items }) => [
        workloadTable("Workloads", items, cluster, { total: node.workloadCount }),
      ]),
    ];
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.target === this.#search || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") {
      event.preventDefault();
      this.#search.focus();
    } else if (event.key === "Escape" && this.#panel.classList.contains("open")) {
      if (this.#panel.contains(document.activeElement)) this.#map.focus();
      location.hash = selectionAddress({});
    }
  }
}

/** @param {Loaded} loaded */
function overview({ cluster, redundancy }) {
  const verdict = clusterVerdict({ ...cluster, warnings: redundancy.warnings });
  const otherWarnings = redundancy.warnings.map(sentence).filter((warning) => !verdict.detail?.includes(warning));
  const summary = h(
    "section",
    { class: cluster.stale ? "card summary stale" : "card summary", "aria-label": "Summary" },
    h(
      "div",
      {},
      h("h1", {}, cluster.name, h("span", { class: "kind" }, ` in pool ${cluster.pool}`)),
      verdictBox(verdict),
      clusterFacts(cluster),
      cluster.nodeCount > 0 &&
        note(h("a", { href: addressOf("plan", { cluster: cluster.name }) }, "How many more fit?")),
    ),
    loadBars(cluster, keepsReserve(cluster)),
  );
  const noMap = "This cluster reports only totals. Add “nodes” to its usage reports to see a map and try failures.";
  return [
    summary,
    ...otherWarnings.map((title) => verdictBox({ tone: "warn", title })),
    !cluster.nodeCount && emptyState("No nodes to show", h("p", {}, noMap)),
  ];
}

/** @param {string | undefined} label */
function invitation(label) {
  const key = (/** @type {string} */ name) => h("kbd", {}, name);
  return [
    h("h2", {}, "Try a failure"),
    h(
      "p",
      {},
      `Select a node${label ? ` or a whole ${nounOf(label)}` : ""} to see what would move where, and what would be stranded.`,
    ),
    note("It is only a question: nothing in the fleet changes."),
    note(
      "Arrow keys move on the map, ",
      key("Enter"),
      " selects, ",
      key("Esc"),
      " closes and ",
      key("/"),
      " searches.",
    ),
  ];
}
