// Proposed moves, and the commands that carry them out.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { formatNumber } from "../format.js";
import { foldedTable } from "../widgets.js";

/** @import { Move } from "../types.js" */

/**
 * For a POSIX shell, so that no name can become a command.
 * @param {string} word
 */
function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {string} verb
 * @param {string} cluster
 * @param {string[]} rest
 */
export function commandLine(verb, cluster, rest) {
  const server = new URL(".", location.href).href.replace(/\/$/, "");
  return ["plimsoll", verb, `--server=${server}`, `--cluster=${cluster}`, ...rest].map(quoted).join(" ");
}

/**
 * Each move names its source, so the command is refused if a workload has moved since.
 * @param {string} cluster
 * @param {Move[]} moves
 */
export function moveLine(cluster, moves) {
  return `printf %s ${quoted(JSON.stringify({ moves }))} |\n  ${commandLine("move", cluster, ["--file=-"])}`;
}

/** @param {string[]} lines Each runs only if those before it succeed. */
export function commandBox(...lines) {
  return h("pre", { class: "command", tabindex: 0, role: "group", "aria-label": "Command" }, lines.join(" &&\n"));
}

/**
 * @param {string} cluster
 * @param {Move[]} moves
 */
export function moveTable(cluster, moves) {
  const row = (/** @type {Move} */ { workload, from, to, failoverNode }) => [
    h("a", { href: addressOf("cluster", { name: cluster, workload }) }, workload),
    from,
    [to, failoverNode && h("small", {}, `secondary on ${failoverNode}`)],
  ];
  return (
    moves.length > 0 &&
    foldedTable("Proposed moves", [`Moves (${formatNumber(moves.length)})`, "From", "To"], moves, row)
  );
}
