// Drives the `chromium` on PATH, and holds every page to the rules that apply to all of them.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

const PATIENCE_MS = 60_000;

export function launchBrowser() {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  assert.ok(executablePath, "chromium is not on PATH");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Opens `address` and runs `steps`. Then it checks that the console had no errors, and that the page asked only its
 * own server and changed nothing. Chromium logs every failed request, so `failures` matches those that are meant.
 */
export async function visit(browser, server, address, steps, { failures, ...settings } = {}) {
  const context = await browser.newContext({ viewport: { width: 1366, height: 800 }, ...settings });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const [errors, requests] = [[], []];
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on("console", (message) => {
    const isMeant = message.text().startsWith("Failed to load resource") && failures?.test(message.text());
    if (message.type() === "error" && !isMeant) errors.push(message.text());
  });
  page.on("request", (request) => requests.push(request));
  try {
    await page.clock.install();
    await page.goto(`${server.url}/${address}`);
    await steps(page, requests);
  } finally {
    await context.close();
    assert.deepEqual(errors, []);
  }
  for (const request of requests) {
    const { pathname } = new URL(request.url());
    const isQuestion =
      /\/(what-if|forecasts|repairs|waves|consolidations|rebalances)$/.test(pathname) ||
      request.postDataJSON()?.dryRun === true;
    assert.ok(request.url().startsWith(`${server.url}/`), request.url());
    assert.ok(
      request.method() === "GET" || (request.method() === "POST" && isQuestion),
      `${pathname} could change the fleet`,
    );
  }
}

/** Waits until `scope` shows `text`. */
export function see(scope, text) {
  return scope.getByText(text).filter({ visible: true }).first().waitFor();
}

export async function eventually(holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `never: ${holds}`);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

/** The text of each cell of a table's body, folded rows included. */
export async function rowsOf(scope, name) {
  const table = scope.getByRole("table", { name, exact: true });
  await table.waitFor();
  return table
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.replaceAll("\u00a0", " "))));
}
