// What is selected in a cluster: nodes and their failure, a workload, or an owner.

import { chosen } from "../address.js";
import { ApiError, askWhatIf, getOwners, getRedundancy, getWorkload, getWorkloads } from "../api.js";
import { h, update } from "../dom.js";
import { nounOf, plural } from "../format.js";
import { Question } from "../question.js";
import { note, whenAnswered } from "../widgets.js";
import { failureReport } from "./failure.js";
import { nodeLedger } from "./ledger.js";
import { selectionAddress } from "./selection.js";
import { ownerReport, workloadReport, workloadTable } from "./workloads.js";

/** @import { Child } from "../dom.js" */
/** @import { Move, Page, Relocation, Workload } from "../types.js" */
/** @import { Loaded } from "./cluster.js" */
/** @import { Selection } from "./selection.js" */

const MOST_RESIDENTS = "500";

export class Panel {
  element = h("aside", { class: "card panel", "aria-label": "Selection", tabindex: -1 });
  /** @type {Question<Relocation>} */
  #failure;
  /** @type {Question<Page<Workload>>} */
  #residents;
  /** @type {Question<() => Child[]>} */
  #details;
  /** @type {string | undefined} */
  #title;
  /** A title can change under one address, and that must not take the focus. */
  #shownAt = "";
  /** @type {Element | null} What had the focus when it opened. */
  #opener = null;

  /** @param {() => void} onAnswer */
  constructor(onAnswer) {
    this.#failure = new Question(onAnswer);
    this.#residents = new Question(onAnswer);
    this.#details = new Question(onAnswer);
  }

  get isOpen() {
    return this.#title !== undefined;
  }

  /**
   * @param {Loaded} loaded
   * @param {Selection | undefined} selection
   * @param {string | undefined} label What the map is grouped by.
   * @param {{ element: HTMLElement, focus: () => void }} map
   * @returns {Move[]} Those of the failure on show.
   */
  render(loaded, selection, label, map) {
    const hadFocus = this.element.contains(document.activeElement);
    const { title, body, moves } = selection ? this.#aboutNodes(loaded, selection) : this.#aboutWork(loaded);
    const close = h("a", { class: "button", href: selectionAddress({}) }, "Close");
    this.element.classList.toggle("open", title !== undefined);
    if (title === undefined) this.close();
    update(
      this.element,
      title === undefined ? invitation(label) : [h("header", { class: "heading" }, h("h2", {}, title), close), ...body],
    );

    const isNew = title !== undefined && location.hash !== this.#shownAt && title !== this.#title;
    if (isNew && !hadFocus) this.#opener = document.activeElement;
    // On the map the arrow keys go on working, and the panel is the next stop.
    if (isNew && !map.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    if (title === undefined && this.isOpen && hadFocus) {
      if (this.#opener instanceof HTMLAnchorElement && this.#opener.isConnected) this.#opener.focus();
      else map.focus();
    }
    [this.#title, this.#shownAt] = [title, location.hash];
    return moves ?? [];
  }

  close() {
    for (const question of [this.#failure, this.#residents, this.#details]) question.drop();
  }

  /**
   * @param {Loaded} loaded
   * @param {Selection} selection
   * @returns {{ title?: string, body: Child[], moves?: Move[] }}
   */
  #aboutNodes(loaded, selection) {
    const { cluster, version } = loaded;
    const { nodes, node, remove } = selection;
    const isDown = nodes.length > 0 && nodes.every(({ state }) => state === "offline");
    const title = `If ${selection.title} ${isDown ? "stays offline" : "failed"}`;
    if (!nodes.length)
      return { title, body: [note(`This cluster has no ${selection.title}. It may have been decommissioned.`)] };
    const failure = this.#failure.ask(remove, version, (signal) => askWhatIf(cluster.name, remove, signal));
    const body = [
      whenAnswered(failure, (relocation) => failureReport(relocation, loaded, selection)),
      ...(node ? nodeLedger(node) : []),
    ];
    if (node?.workloadCount) {
      const residents = this.#residents.ask(node.name, version, (signal) =>
        getWorkloads(cluster.name, { node: node.name, limit: MOST_RESIDENTS }, signal),
      );
      body.push(
        h("h3", {}, `${plural(node.workloadCount, "workload")} here`),
        whenAnswered(residents, ({ items }) => [workloadTable(items, cluster, node.workloadCount)]),
      );
    }
    return { title, body, moves: failure.value?.moves };
  }

  /**
   * @param {Loaded} loaded
   * @returns {{ title?: string, body: Child[], moves?: Move[] }}
   */
  #aboutWork({ cluster, version, redundancy }) {
    const [workload, owner] = [chosen("workload"), chosen("owner")];
    if (workload === undefined && owner === undefined) return { body: [] };
    const answer = this.#details.ask([workload, owner], version, async (signal) => {
      if (workload === undefined) {
        const found = (await getOwners(cluster.name, signal)).find(({ name }) => name === owner);
        return () => ownerReport(found, redundancy);
      }
      const [placed, own] = await Promise.all([
        getWorkload(cluster.name, workload, signal).catch(unlessMissing),
        getRedundancy(cluster.name, { workload }, signal),
      ]);
      return () => workloadReport(placed, own, cluster);
    });
    return {
      title: workload === undefined ? `Owner ${owner}` : `Workload ${workload}`,
      body: [whenAnswered(answer, (draw) => draw())],
    };
  }
}

/** @param {unknown} error A pending workload is on no node, and so is not found. */
function unlessMissing(error) {
  if (error instanceof ApiError && error.problem.status === 404) return undefined;
  throw error;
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
