// Short labels for long names, no two of them alike.

export const LONGEST_LABEL = 24;
const HEAD = 6;
/** Kept before the first letter that differs, so that a number is not cut in two. */
const CONTEXT = 4;

/**
 * @param {string[]} names
 * @returns {Map<string, string>}
 */
export function labelsOf(names) {
  const labels = new Map(names.map((name) => [name, shortened([...name], Infinity)]));
  const alike = () => [...Map.groupBy(names, (name) => labels.get(name)).values()].filter(({ length }) => length > 1);
  for (const group of alike()) {
    const spelt = group.map((name) => [...name]);
    const differs = spelt[0].findIndex((letter, index) => spelt.some((other) => other[index] !== letter));
    group.forEach((name, index) =>
      labels.set(name, shortened(spelt[index], (differs < 0 ? spelt[0].length : differs) - CONTEXT)),
    );
  }
  // Names that differ in several places, far apart.
  for (const group of alike()) group.forEach((name, index) => labels.set(name, `${labels.get(name)} (${index + 1})`));
  return labels;
}

/**
 * The start of a name, and then its letters from `from` on, or its end.
 * @param {string[]} letters
 * @param {number} from
 */
function shortened(letters, from) {
  if (letters.length <= LONGEST_LABEL) return letters.join("");
  const rest = LONGEST_LABEL - HEAD - 1;
  const start = Math.max(Math.min(from, letters.length - rest), HEAD);
  const middle =
    start + rest < letters.length ? [...letters.slice(start, start + rest - 1), "…"] : letters.slice(start);
  return [...letters.slice(0, HEAD), start > HEAD ? "…" : "", ...middle].join("");
}
