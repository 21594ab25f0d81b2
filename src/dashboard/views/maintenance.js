// Planned work: how many losses a cluster tolerates, the waves in which to reboot it, and the nodes that could go.

import { addressWith, chosen } from "../address.js";
import { askRemedy, getTolerance } from "../api.js";
import { h, update } from "../dom.js";
import { capitalised, formatNumber, nounOf, plural } from "../format.js";
import { Question } from "../question.js";
import { foldedTable, note, verdictBox, warningList, whenAnswered } from "../widgets.js";
import { commandBox, commandLine, moveLine, moveTable } from "./moves.js";
import { nodeLink, nodeLinks } from "./selection.js";

/** @import { Child } from "../dom.js" */
/** @import { Proposal, Tolerance, Waves } from "../types.js" */
/** @import { Loaded } from "./cluster.js" */

/** @type {Map<string, [string, (cluster: string, signal: AbortSignal) => Promise<() => Child[]>]>} */
const TOPICS = new Map([
  [
    "tolerance",
    ["Tolerance", (cluster, signal) => getTolerance(cluster, signal).then((it) => () => toleranceReport(it))],
  ],
  ["waves", ["Reboot waves", remedy("waves", wavesReport)]],
  ["consolidate", ["Consolidate", remedy("consolidations", consolidationReport)]],
  ["rebalance", ["Rebalance", remedy("rebalances", rebalanceReport)]],
]);

/**
 * @template T
 * @param {"waves" | "consolidations" | "rebalances"} route
 * @param {(cluster: string, reply: T) => Child[]} draw
 * @returns {(cluster: string, signal: AbortSignal) => Promise<() => Child[]>}
 */
function remedy(route, draw) {
  return async (cluster, signal) => {
    /** @type {T} */
    const reply = await askRemedy(cluster, route, {}, signal);
    return () => draw(cluster, reply);
  };
}

export class Maintenance {
  element = h("section", { class: "card", "aria-label": "Maintenance" });
  /** @type {Question<() => Child[]>} */
  #question;

  /** @param {() => void} onAnswer */
  constructor(onAnswer) {
    this.#question = new Question(onAnswer, Infinity);
  }

  /** @param {Loaded} loaded */
  render({ cluster, version }) {
    const open = chosen("maintenance") ?? "";
    const links = [...TOPICS].map(([key, [title]]) =>
      h(
        "a",
        {
          class: "button",
          href: addressWith({ maintenance: key === open ? undefined : key }),
          "aria-current": key === open && "true",
        },
        title,
      ),
    );
    const send = TOPICS.get(open)?.[1];
    if (!send) this.close();
    update(
      this.element,
      h("header", { class: "heading" }, h("h2", {}, "Maintenance"), h("div", { class: "controls" }, links)),
      send &&
        whenAnswered(
          this.#question.ask(open, version, (signal) => send(cluster.name, signal)),
          (draw) => draw(),
        ),
    );
  }

  close() {
    this.#question.drop();
  }
}

/** @param {{ complete: boolean, warnings: string[] }} reply */
function caveats({ complete, warnings }) {
  return warningList([...warnings, ...(complete ? [] : ["the search ran out of its budget"])]);
}

/** @param {Tolerance} tolerance */
function toleranceReport({ failureDomain, atLeast, atMost, witness }) {
  if (!witness.length) return [note("No workload is protected, so no loss strands one.")];
  const noun = nounOf(failureDomain);
  const title = atLeast
    ? `Any ${plural(atLeast, noun)} can be lost at once`
    : `Not every ${noun} is proved safe to lose`;
  return [
    verdictBox({ tone: atLeast ? "step" : "warn", title, detail: `Losing ${witness.join(", ")} strands something.` }),
    atMost > atLeast && note(`Up to ${formatNumber(atMost)} may be safe too; that is not proved.`),
  ];
}

/**
 * @param {string} cluster
 * @param {Waves} reply
 */
function wavesReport(cluster, reply) {
  const { waves, blocked } = reply;
  const [first] = waves;
  const title = `${plural(waves.length, "wave")}${blocked.length ? `, with ${plural(blocked.length, "node")} blocked` : ""}`;
  return [
    verdictBox({
      tone: blocked.length ? "warn" : "step",
      title,
      detail: "Each wave's nodes return, empty, before the next.",
    }),
    caveats(reply),
    first &&
      foldedTable("Waves", ["Wave", "Nodes", "#Moves"], [...waves.entries()], ([index, { nodes, moves }]) => [
        String(index + 1),
        nodeLinks(nodes),
        formatNumber(moves.length),
      ]),
    first && note("To empty the first wave:"),
    first && emptying(cluster, first),
    blocked.length > 0 &&
      foldedTable("Blocked", ["Blocked", "Why"], blocked, ({ node, detail }) => [nodeLink(node), capitalised(detail)]),
  ];
}

/**
 * @param {string} cluster
 * @param {Waves["waves"][number]} wave
 */
function emptying(cluster, { nodes, moves }) {
  return commandBox(
    ...(moves.length ? [moveLine(cluster, moves)] : []),
    commandLine("cordon", cluster, ["--", ...nodes]),
  );
}

/**
 * @param {string} cluster
 * @param {Proposal & { nodes: string[] }} reply
 */
function consolidationReport(cluster, reply) {
  const { nodes, moves } = reply;
  if (!nodes.length) return [note("No node can go."), caveats(reply)];
  return [
    verdictBox({
      tone: "step",
      title: `${plural(nodes.length, "node")} can go, after ${plural(moves.length, "move")}`,
    }),
    caveats(reply),
    h("p", {}, nodeLinks(nodes)),
    moveTable(cluster, moves),
    emptying(cluster, reply),
  ];
}

/**
 * @param {string} cluster
 * @param {Proposal & { before: number, after: number }} reply
 */
function rebalanceReport(cluster, reply) {
  const { moves, before, after } = reply;
  if (!moves.length) return [note("No move would even out the load."), caveats(reply)];
  const detail = `The deviation of the nodes' utilisation goes from ${formatNumber(before)} to ${formatNumber(after)}.`;
  return [
    verdictBox({ tone: "step", title: `${plural(moves.length, "move")} would even out the load`, detail }),
    caveats(reply),
    moveTable(cluster, moves),
    commandBox(moveLine(cluster, moves)),
  ];
}
