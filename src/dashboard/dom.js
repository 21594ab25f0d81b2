// Builds and updates elements. Strings only ever become text nodes or attribute values, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Child | Child[]} Children */

/**
 * An attribute that is `false` or `undefined` is left out, and one that starts with `--` is a CSS variable.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined>} [attributes]
 * @param {Children[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === undefined) continue;
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

/**
 * Makes `parent` hold `children` by changing only what differs, so that a refresh keeps the focus, the selected
 * text and the scroll position. Elements may be reused, so the children must carry no listeners.
 * @param {Element} parent
 * @param {Children[]} children
 */
export function update(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  const [present, wanted] = [[...parent.childNodes], toNodes(children)];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof HTMLElement && node instanceof HTMLElement && old.tagName === node.tagName)
      morph(old, node);
    else old.replaceWith(node);
  });
  for (const surplus of present.slice(wanted.length)) surplus.remove();
  // Otherwise the next Tab would start from the top of the page.
  if (hadFocus && !parent.contains(document.activeElement) && parent instanceof HTMLElement) {
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
}

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} wanted
 */
function morph(old, wanted) {
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    const isKept = name === "open" || (name === "tabindex" && old === document.activeElement);
    if (!wanted.hasAttribute(name) && !isKept) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    // The Content-Security-Policy forbids the style attribute, but not the object model.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const choice = wanted instanceof HTMLSelectElement ? wanted.value : "";
  update(old, [...wanted.childNodes]);
  if (old instanceof HTMLSelectElement) old.value = choice;
}

/** @param {Children[]} children */
function toNodes(children) {
  return children.flat().flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));
}

/** @param {string} selector An element of index.html. */
export function landmark(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}
