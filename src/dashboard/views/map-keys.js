// Moving about the map by keyboard.

/**
 * @param {HTMLElement} map
 * @param {HTMLButtonElement} from A node's tile, or a section's title.
 * @param {string} key
 * @returns {HTMLElement | undefined}
 */
export function neighbour(map, from, key) {
  if (!/^(Arrow|Home$|End$)/.test(key)) return undefined;
  const all = [...map.querySelectorAll("button")];
  const index = all.indexOf(from);
  if (key === "Home") return all[0];
  if (key === "End") return all.at(-1);
  const direction = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  const grid = from.closest(".tiles");
  if (!grid || key === "ArrowLeft" || key === "ArrowRight") return all[index + direction];

  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const first = index - [...grid.children].indexOf(from);
  // Past the top or bottom row, the next stop is the nearest one outside this grid.
  return all[Math.min(Math.max(index + direction * columns, first - 1), first + grid.children.length)];
}
