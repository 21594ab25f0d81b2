// The fields of the Plan view. Each one's name is its key in the address.

import { h } from "../dom.js";
import { own, resourceNames } from "../format.js";
import { field, note, options } from "../widgets.js";
import { DEFAULT_LIMIT, amountsIn, scopeOf } from "./plan-request.js";

/** @import { Fleet } from "../types.js" */
/** @import { Mistake } from "./plan-mistakes.js" */

const RULE_KEYS = ["tolerations", "nodes", "priority", "preemptible", "rules"];
const RULES_EXAMPLE = '{"antiAffinity": [{"key": "web", "topologyKey": "rack"}]}';

/** @type {Record<string, string>} */
const SUGGESTED_SIZE = { cpu: "2", memory: "8Gi" };

/**
 * @param {Fleet} fleet
 * @param {URLSearchParams} params
 */
export function planFields(fleet, params) {
  const rules = h(
    "textarea",
    { name: "rules", rows: 3, spellcheck: "false", placeholder: RULES_EXAMPLE },
    params.get("rules"),
  );
  const capacities = fleet.pools.flatMap((pool) => pool.clusters.map((cluster) => cluster.capacity));
  const resources = resourceNames([...capacities, amountsIn(params, "size")]);
  const queues = new Set(fleet.pools.flatMap((pool) => pool.queues.map((queue) => queue.name)));
  /** @type {(label: string, name: string, extras?: Record<string, string | number>, fallback?: string) => HTMLElement} */
  const input = (label, name, extras = {}, fallback = "") =>
    field(
      label,
      h("input", { name, value: params.get(name) ?? fallback, autocomplete: "off", spellcheck: "false", ...extras }),
    );
  /** @type {(label: string, name: string, choices: [string, string][]) => HTMLElement} */
  const menu = (label, name, choices) => field(label, h("select", { name }, options(choices, params.get(name) ?? "")));
  /** @type {(label: string, name: string) => HTMLElement} */
  const checkbox = (label, name) =>
    h("label", { class: "check" }, h("input", { type: "checkbox", name, checked: params.has(name) }), label);
  const row = (/** @type {HTMLElement[]} */ ...fields) => h("div", { class: "fields" }, fields);
  const suggestion = (/** @type {string} */ name) => (params.has("ask") ? "" : own(SUGGESTED_SIZE, name));

  return [
    row(targetMenu(fleet, params), input("Queue", "queue", { list: "queue-names", placeholder: "default" })),
    h(
      "datalist",
      { id: "queue-names" },
      [...queues].map((value) => h("option", { value })),
    ),
    h(
      "fieldset",
      {},
      h("legend", {}, "Each workload"),
      row(...resources.map((name) => input(name, `size.${name}`, { placeholder: "0" }, suggestion(name)))),
      row(
        menu("Recovery", "recovery", [
          ["", "Restart"],
          ["mirrored", "Mirrored"],
          ["none", "None"],
        ]),
        menu("Strategy", "strategy", [
          ["", "Cluster's own"],
          ["balanced", "Balanced"],
          ["packed", "Packed"],
          ["distributed", "Distributed"],
        ]),
      ),
      input("Only on nodes labelled", "selector", { placeholder: "key=value, key=value" }),
      h(
        "details",
        { open: RULE_KEYS.some((key) => params.has(key)) },
        h("summary", {}, "Tolerations and other rules"),
        input("Tolerates", "tolerations", { placeholder: "key=value:NoSchedule, key" }),
        row(
          input("Only on these nodes", "nodes", { placeholder: "n1, n2" }),
          input("Priority", "priority", { type: "number", placeholder: 0 }),
        ),
        checkbox("Preemptible", "preemptible"),
        field("Any other fields of a workload, as JSON", rules),
        note("Such as nodeAffinity, antiAffinity, volumes, scheduling, labels, owner and failureDomain."),
      ),
      checkbox("Ignore failover, and count raw room", "ignoreFailover"),
    ),
    h(
      "fieldset",
      {},
      h("legend", {}, "Forecast"),
      checkbox("Then fill up with smaller sizes", "tiered"),
      h(
        "div",
        { class: "tiers" },
        resources.map((name) =>
          row(input(`Smallest ${name}`, `min.${name}`), input(`Step of ${name}`, `step.${name}`)),
        ),
        note("A resource left empty keeps its size. The step defaults to the smallest size."),
      ),
      row(
        input("Stop counting at", "limit", { type: "number", min: 1, placeholder: DEFAULT_LIMIT }),
        h("button", { name: "ask", value: "forecast", class: "primary" }, "How many fit?"),
      ),
    ),
    h(
      "fieldset",
      {},
      h("legend", {}, "Dry run"),
      checkbox("Evict preemptible work if need be", "preempt"),
      row(
        input("Workloads to place", "count", { type: "number", min: 1, placeholder: 1 }),
        h("button", { name: "ask", value: "placement" }, "Try placing"),
      ),
    ),
  ];
}

/**
 * @param {Fleet} fleet
 * @param {URLSearchParams} params
 */
function targetMenu(fleet, params) {
  const { target } = scopeOf(fleet, params);
  const groups = fleet.pools.map((pool) => {
    /** @type {[string, string][]} */
    const clusters = pool.clusters.map(({ name }) => [`cluster:${name}`, name]);
    const selected = "cluster" in target ? `cluster:${target.cluster}` : `pool:${target.pool}`;
    return h(
      "optgroup",
      { label: `Pool ${pool.name}` },
      options([[`pool:${pool.name}`, `All of ${pool.name}`], ...clusters], selected),
    );
  });
  return field("Where", h("select", { name: "where" }, groups));
}

/**
 * Puts each message under its field's row, in place of the last ones.
 * @param {HTMLFormElement} form
 * @param {Mistake[]} mistakes
 * @returns {HTMLElement[]} The fields at fault.
 */
export function showMistakes(form, mistakes) {
  for (const old of form.querySelectorAll(".fault")) old.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    for (const name of ["aria-invalid", "aria-describedby"]) control.removeAttribute(name);
  }
  return mistakes.flatMap(({ field, message }, index) => {
    const control = form.elements.namedItem(field);
    if (!(control instanceof HTMLElement)) return [];
    control.ariaInvalid = "true";
    control.setAttribute("aria-describedby", `fault-${index}`);
    (control.closest(".fields") ?? control.closest("label"))?.after(
      h("p", { class: "fault", id: `fault-${index}` }, message),
    );
    control.closest("details")?.setAttribute("open", "");
    return control;
  });
}

/** @param {FormData} data */
export function choicesOf(data) {
  const [kind, ...name] = String(data.get("where")).split(":");
  data.delete("where");
  const filled = [...data].map(([key, value]) => [key, String(value).trim()]).filter(([, value]) => value);
  return { [kind]: name.join(":"), ...Object.fromEntries(filled) };
}
