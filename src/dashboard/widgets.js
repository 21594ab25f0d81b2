// The pieces that several views share.

import { h } from "./dom.js";
import { capitalised, formatAge, formatNumber, plural, sentence } from "./format.js";

/** @import { Child, Children } from "./dom.js" */
/** @import { Answer } from "./question.js" */
/** @import { Cluster } from "./types.js" */
/** @import { Verdict } from "./verdict.js" */

const SYMBOLS = { good: "✓", warn: "!", bad: "✕", unknown: "?", step: "→" };
/** `.folded` in base.css hides the rows after these. */
const ROWS_BEFORE_FOLD = 8;
const MOST_ROWS = 1000;

/**
 * @param {Verdict} verdict
 * @param {"status" | "alert"} [role] Has a screen reader announce it.
 */
export function verdictBox({ tone, title, detail }, role) {
  return h(
    "div",
    { class: `verdict ${tone}`, role },
    h("span", { class: "symbol", "aria-hidden": "true" }, SYMBOLS[tone]),
    h("div", {}, h("strong", {}, title), detail && h("p", {}, detail)),
  );
}

/** @param {Children[]} children */
export function note(...children) {
  return h("p", { class: "note" }, ...children);
}

/**
 * @param {string} title
 * @param {Children[]} children
 */
export function emptyState(title, ...children) {
  return h("section", { class: "card empty" }, h("h2", {}, title), ...children);
}

export function noClustersYet() {
  const report = '{"clusterId": "my-cluster", "nodes": [{"name": "n1", "capacity": {"cpu": 8}, "workloads": []}]}';
  return emptyState(
    "No cluster has reported yet",
    h("p", {}, "A cluster appears here within seconds of its first usage report. To send one by hand:"),
    h("pre", {}, `curl ${new URL("v1/usage-reports", location.href)} \\\n  -d '${report}'`),
    h("p", {}, "To look around a made-up fleet instead, run ", h("code", {}, "plimsoll serve --demo"), "."),
  );
}

/** @param {Cluster} cluster */
export function clusterFacts({ nodeCount, workloadCount, reportAgeSeconds, reportedAt }) {
  return note(
    `${plural(nodeCount, "node")} · ${plural(workloadCount, "workload")} · `,
    h("time", { datetime: reportedAt, title: reportedAt }, `reported ${formatAge(reportAgeSeconds)} ago`),
  );
}

/**
 * The first cell of a row is its heading. A column whose heading starts with `#` holds numbers.
 * @param {string} label
 * @param {string[]} headings
 * @param {Children[][]} rows
 */
export function table(label, headings, rows) {
  const columns = headings.map((text) => ({ text: text.replace(/^#/, ""), class: text.startsWith("#") && "number" }));
  /** @type {(content: Children, index: number) => HTMLElement} */
  const cell = (content, index) =>
    index === 0
      ? h("th", { scope: "row" }, content)
      : h("td", { class: columns[index].class, "data-label": columns[index].text }, content);
  return h(
    "div",
    { class: "table" },
    h(
      "table",
      { "aria-label": label },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          columns.map((column) => h("th", { scope: "col", class: column.class }, column.text)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", {}, row.map(cell))),
      ),
    ),
  );
}

/**
 * Shows the first few rows, and the rest on request.
 * @template T
 * @param {string} label
 * @param {string[]} headings
 * @param {T[]} items
 * @param {(item: T) => Children[]} row
 */
export function foldedTable(label, headings, items, row, total = items.length) {
  const rows = items.slice(0, MOST_ROWS).map(row);
  const extent = rows.length < total ? `the first ${formatNumber(rows.length)} of` : "all";
  return h(
    "div",
    { class: "folded" },
    table(label, headings, rows),
    rows.length > ROWS_BEFORE_FOLD && h("details", {}, h("summary", {}, `Show ${extent} ${formatNumber(total)}`)),
  );
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * @param {[string, string][]} choices Each value with its text.
 * @param {string | undefined} selected
 */
export function options(choices, selected) {
  return choices.map(([value, text]) => h("option", { value, selected: value === selected }, text));
}

/**
 * A menu that sets one key of the address.
 * @param {string} label
 * @param {string} key
 * @param {[string, string][]} choices
 * @param {string | undefined} selected
 */
export function addressMenu(label, key, choices, selected) {
  return field(label, h("select", { "data-key": key }, options(choices, selected)));
}

/** @param {string[]} warnings */
export function warningList(warnings) {
  const items = warnings.map((warning) => h("li", {}, capitalised(warning)));
  return items.length > 0 && h("ul", { class: "warnings" }, items);
}

/**
 * Marks an answer that is from before the last change.
 * @template T
 * @param {Answer<T>} answer
 * @param {(value: T) => Child[]} draw
 */
export function whenAnswered({ value, error, isOld, isPending }, draw) {
  const again = isPending ? " Asking again…" : h("button", { type: "button", "data-renews": true }, "Ask again");
  /** @type {(kind: string, notice: Children, body: Child[]) => HTMLElement} */
  const frame = (kind, notice, body) =>
    h("div", { class: `reply ${kind}` }, h("p", { class: "notice" }, notice), h("div", { class: "stack tight" }, body));
  if (error)
    return frame("failed", again, [
      verdictBox({ tone: "unknown", title: "No answer", detail: sentence(error.message) }),
    ]);
  if (value === undefined) return frame("pending", "Asking…", []);
  return isOld
    ? frame("old", ["This answer is from before the last change.", again], draw(value))
    : frame("", [], draw(value));
}
