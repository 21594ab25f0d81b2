// Reads the API's amounts, and writes numbers for people. Floating point is enough here: the service decides fits.

/** @import { Resources } from "./types.js" */

const PREFIXES = "KMGTPE";
const BYTE_RESOURCES = /memory|disk|storage|hugepages/i;
const FIRST_RESOURCES = ["memory", "cpu"];
const COARSE = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const FINE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Users choose the keys, and may choose `constructor`.
 * @param {Record<string, string>} map
 * @param {string} key
 */
export function own(map, key) {
  return Object.hasOwn(map, key) ? map[key] : undefined;
}

/**
 * @param {Resources} resources
 * @param {string} name
 */
export function amountOf(resources, name) {
  const text = own(resources, name) ?? "0";
  const number = parseFloat(text);
  if (text.endsWith("m")) return number / 1000;
  const isBinary = text.endsWith("i");
  const power = PREFIXES.indexOf(text.charAt(text.length - (isBinary ? 2 : 1)).toUpperCase()) + 1;
  return number * (isBinary ? 1024 : 1000) ** power;
}

/** @param {Resources[]} maps */
export function resourceNames(maps) {
  const names = new Set(maps.flatMap((map) => Object.keys(map)));
  return [...names].sort((a, b) => FIRST_RESOURCES.indexOf(b) - FIRST_RESOURCES.indexOf(a) || byName(a, b));
}

/** @param {number} number */
export function formatNumber(number) {
  return (number < 10 ? FINE : COARSE).format(number);
}

/** @param {string} resource */
export function isInBytes(resource) {
  return BYTE_RESOURCES.test(resource);
}

/**
 * @param {string} resource
 * @param {number} amount
 */
function binaryPower(resource, amount) {
  return isInBytes(resource) && amount >= 1 ? Math.min(Math.floor(Math.log2(amount) / 10), PREFIXES.length) : 0;
}

/**
 * The size of the unit that an amount is written in.
 * @param {string} resource
 * @param {number} amount
 */
export function unitOf(resource, amount) {
  return 1024 ** binaryPower(resource, amount);
}

/**
 * @param {string} resource
 * @param {number} amount
 */
export function formatAmount(resource, amount) {
  const power = binaryPower(resource, amount);
  return formatNumber(amount / 1024 ** power) + (power ? `\u00a0${PREFIXES[power - 1]}i` : "");
}

/**
 * @param {Resources} resources
 * @param {string} name
 */
export function formatResource(resources, name) {
  return formatAmount(name, amountOf(resources, name));
}

/** @param {Resources} resources */
export function formatSize(resources) {
  return resourceNames([resources])
    .map((name) => `${formatResource(resources, name)}\u00a0${name}`)
    .join(", ");
}

/** @param {number} fraction */
export function formatPercent(fraction) {
  return `${Math.round(fraction * 100)}%`;
}

/** @param {number} seconds */
export function formatAge(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/**
 * @param {number} count
 * @param {string} one
 */
export function plural(count, one, many = `${one}s`) {
  return `${formatNumber(count)} ${count === 1 ? one : many}`;
}

/** @param {string} label In a sentence, `topology.kubernetes.io/zone` is a zone. */
export function nounOf(label) {
  return label.slice(label.lastIndexOf("/") + 1) || label;
}

/** @param {string} text */
export function sentence(text) {
  return `${capitalised(text)}.`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.replace(/^./, (first) => first.toUpperCase());
}
