// The nodes, workloads and owners of the whole fleet whose names hold a text.

import { addressOf } from "../address.js";
import { getFleet, search, waitForFleet } from "../api.js";
import { h, update } from "../dom.js";
import { capitalised, formatNumber, plural } from "../format.js";
import { Question } from "../question.js";
import { note, table, whenAnswered } from "../widgets.js";

/** @import { Found, Match, View } from "../types.js" */

/** A search reads every name, so a busy fleet is not searched at each change. */
const REST_MS = 30_000;

/** @type {(text: string) => View} */
export function searchView(text) {
  const element = h("div", { class: "stack" });
  /** @type {Question<Found>} */
  const found = new Question(render, REST_MS);
  let revision = 0;

  function render() {
    const answer = found.ask(text, String(revision), (signal) => search(text, signal));
    const results = whenAnswered(answer, ({ items, count }) => [
      h("p", { role: "status" }, `“${text}” has ${plural(count, "match", "matches")}.`),
      count > 0 && table("Matches", ["Name", "Kind", "Cluster", "Node"], items.map(matchRow)),
      count > items.length && note(`These are the best ${formatNumber(items.length)}.`),
    ]);
    update(element, h("h1", {}, "Search"), h("section", { class: "card" }, results));
  }

  return {
    title: "Search",
    element,
    async load(signal) {
      ({ revision } = await getFleet(signal));
    },
    wait: (signal) => waitForFleet(revision, signal),
    render,
    close: () => found.drop(),
  };
}

/** @param {Match} match */
function matchRow({ kind, name, cluster, node }) {
  const link = h("a", { href: addressOf("cluster", { name: cluster, [kind]: name }) }, name);
  return [link, capitalised(kind), cluster, node ?? (kind === "workload" && "Pending")];
}
