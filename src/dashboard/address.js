// All that the reader has chosen is in the address, as `#/view?key=value`, so any state can be linked to.

/** @typedef {Record<string, string | undefined>} Choices */

export function currentAddress() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "fleet", params: new URLSearchParams(query) };
}

/** @param {string} key */
export function chosen(key) {
  return currentAddress().params.get(key) ?? undefined;
}

/**
 * @param {string} view
 * @param {Choices} choices
 */
export function addressOf(view, choices) {
  const params = new URLSearchParams();
  for (const [key, value] of Object.entries(choices)) if (value !== undefined) params.set(key, value);
  return params.size ? `#/${view}?${params}` : `#/${view}`;
}

/** @param {Choices} changes `undefined` removes a key. */
export function addressWith(changes) {
  const { view, params } = currentAddress();
  return addressOf(view, { ...Object.fromEntries(params), ...changes });
}
