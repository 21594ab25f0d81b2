// Fleets that are empty, in trouble, hostile, locked or large. Each test has a server of its own.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { eventually, launchBrowser, rowsOf, see, visit } from "./browser.js";
import * as fleets from "./fleets.js";
import { makeToken, runInShell, serverWith } from "./server.js";

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser?.close());

test("an empty service says how to start, and a first report appears by itself", async (context) => {
  const server = await serverWith(context, []);
  await visit(browser, server, "", async (page) => {
    for (const view of ["Queues", "Plan", "Fleet"]) {
      await page.getByRole("link", { name: view }).click();
      await page.getByRole("heading", { name: view }).waitFor();
      await see(page, "No cluster has reported yet");
    }
    const example = (await page.locator("pre").textContent()).match(/-d '(.*)'/)[1];
    await server.call("POST", "usage-reports", JSON.parse(example));
    await see(page, "1 node · 0 workloads");
  });
});

test("only a fresh, checked and covered cluster is called safe, and the worst comes first", async (context) => {
  const kinds = ["stale", "healthy", "degraded", "unchecked", "unlabelled", "untracked", "totalsOnly", "withLostWork"];
  const server = await serverWith(
    context,
    kinds.map((kind) => fleets[kind]),
  );
  await eventually(async () => (await server.call("GET", "clusters/stale")).stale);
  await visit(browser, server, "", async (page) => {
    await see(page, "stale is stale");
    const verdicts = await page
      .locator("article")
      .evaluateAll((rows) =>
        rows.map((row) => ["h3 a", ".verdict strong"].map((part) => row.querySelector(part).textContent)),
      );
    assert.deepEqual(verdicts, [
      ["degraded", "Down"],
      ["stale", "Unknown"],
      ["unlabelled", "Safe"],
      ["with-lost-work", "Safe"],
      ["totals-only", "Unchecked"],
      ["unchecked", "Unchecked"],
      ["untracked", "Unchecked"],
      ["healthy", "Safe"],
    ]);
    await see(page, (await server.call("GET", "clusters/degraded")).summary);
    await see(page, "1 unprotected workload down on offline nodes");
    assert.equal(await page.locator(".good").count(), 1);

    await page.getByRole("link", { name: "with-lost-work" }).click();
    await see(page, "1 node offline: c");
    assert.deepEqual(await rowsOf(page, "Lost workloads"), [["job"]]);
    assert.equal(await page.locator(".good").count(), 0);

    await page.goto(`${server.url}/#/cluster?name=stale&node=a`);
    await see(page, "From a stale report");
    assert.equal(await page.locator(".good").count(), 0);
    await page.goto(`${server.url}/#/cluster?name=unchecked&node=a`);
    await see(page, "nothing keeps this room free");
    assert.equal(await page.locator(".good").count(), 0);
    await page.goto(`${server.url}/#/cluster?name=unlabelled`);
    await see(page, "no label rack");
    assert.equal(await page.locator(".good").count(), 0);
    await page.goto(`${server.url}/#/cluster?name=totals-only`);
    await see(page, "No nodes to show");
  });
});

test("a degraded cluster names its uncovered workloads, and a refresh keeps the reader's place", async (context) => {
  const server = await serverWith(context, [fleets.degraded]);
  await visit(browser, server, "#/cluster?name=degraded", async (page) => {
    const { uncovered } = await server.call("GET", "clusters/degraded/redundancy");
    const rows = [...(await rowsOf(page, "Down workloads")), ...(await rowsOf(page, "Uncovered workloads"))];
    assert.deepEqual(
      rows.map(([, node, why]) => [node, why.toLowerCase()]),
      uncovered.map(({ node, detail }) => [node, detail]),
    );
    await page.getByRole("table", { name: "Uncovered workloads" }).getByRole("link", { name: "pinned" }).click();
    await see(page.locator(".panel"), uncovered.find(({ rule }) => rule === "selector").detail);
    await page.getByRole("button", { name: /^c: .*offline, 1 down/ }).waitFor();
    await page.getByRole("button", { name: /^d: .*cordoned/ }).waitFor();
    await page.getByRole("button", { name: /^a: / }).click();
    await see(page, "1 workload would be stranded");
    assert.equal((await rowsOf(page, "Stranded"))[0][0], "big");

    await server.call("POST", "usage-reports", {
      clusterId: "degraded",
      partial: true,
      nodes: [fleets.node("0-spare", [])],
    });
    await see(page, "Nothing would be stranded");
    assert.deepEqual(await rowsOf(page, "Moves"), [["big", "0-spare"]]);
    assert.equal(await page.evaluate(() => document.activeElement.dataset.node), "a");
  });
});

test("a refresh keeps what is being typed, and says when an answer is old", async (context) => {
  const server = await serverWith(context, [fleets.healthy]);
  await visit(browser, server, "#/plan?size.cpu=2&ask=forecast", async (page) => {
    await see(page, "3 more fit");
    await page.getByLabel("Queue").fill("half-typed");
    await server.call("POST", "allocations", { workloads: [fleets.workload("new", 2)] });
    await see(page, "This answer is from before the last change.");
    assert.equal(await page.getByLabel("Queue").inputValue(), "half-typed");
    await page.getByRole("button", { name: "Ask again" }).click();
    await see(page, "2 more fit");
  });
});

test("while the service cannot be reached, old figures do not pass for the present", async (context) => {
  const server = await serverWith(context, [fleets.healthy]);
  const steps = async (page) => {
    const prefix = () =>
      page.locator("article .verdict strong").evaluate((title) => getComputedStyle(title, "::before").content);
    await see(page, "It survives the loss of any one node.");
    await page.context().setOffline(true);
    await server.call("POST", "usage-reports", fleets.healthy);
    await see(page, "These figures are out of date.");
    assert.equal(await prefix(), '"Last known: "');
    await page.getByRole("link", { name: "healthy" }).click();
    await see(page, "The service does not answer. This page tries again");
    await page.context().setOffline(false);
    await see(page, "Try a failure");
    assert.equal(await page.getByRole("alert").textContent(), "");
  };
  await visit(browser, server, "", steps, { failures: /ERR_INTERNET_DISCONNECTED/ });
});

test("a token is asked for, checked, kept for the tab and forgotten", async (context) => {
  const [viewer, executor] = ["viewer", "executor"].map(makeToken);
  const server = await serverWith(context, [], { demo: true, config: viewer.config + executor.config });
  const steps = async (page, requests) => {
    const enter = async (token) => {
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
    };
    await see(page, "This service needs a token");
    await enter("wrong");
    await see(page, "This token is not known.");
    await enter(executor.token);
    await see(page, "role viewer.");
    await enter(viewer.token);
    await see(page, "Nothing would be stranded");
    await page.goto(`${server.url}/#/plan?size.cpu=1&ask=placement`);
    await page.reload();
    await see(page, "1 workload would be placed");
    await page.getByRole("button", { name: "Forget token" }).click();
    await see(page, "This service needs a token");
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
    assert.ok([page, ...requests].every((each) => !each.url().includes(viewer.token)));
  };
  await visit(browser, server, "#/cluster?name=lon-1&node=r1-n1", steps, { failures: /401|403/ });
});

test("hostile names stay text in every view", async (context) => {
  const hostile = (what) => `<img src=x onerror=alert(1)>"'&?#/%+ ${what}`;
  const [cluster, pool, node, rack, queue, resource] = ["cluster", "pool", "node", "rack", "queue", "resource"].map(
    hostile,
  );
  const capacity = { cpu: 8, [resource]: 4, constructor: 2 };
  const work = fleets.workload(hostile("workload"), 1, { queue });
  const nodes = [fleets.node(node, [work], { capacity, labels: { rack } }), fleets.node("__proto__", [], { capacity })];
  const server = await serverWith(context, [{ clusterId: cluster, pool, policy: { failureDomain: "rack" }, nodes }]);
  await visit(browser, server, "", async (page, requests) => {
    const seeAsText = async (text) => {
      await see(page, text);
      assert.equal(await page.locator("main img").count(), 0);
      assert.doesNotMatch(await page.locator("main").textContent(), /NaN|undefined/);
    };
    await seeAsText(resource);
    await page.getByRole("link", { name: cluster }).click();
    await page.getByRole("button", { name: `rack ${rack}` }).click();
    assert.deepEqual(await rowsOf(page, "Moves"), [[`${work.name}from ${node}`, "__proto__"]]);
    await page.getByRole("button", { name: node }).click();
    await seeAsText(`If node ${node} failed`);
    await seeAsText(queue);
    await page.getByLabel("Search the fleet").fill(work.name);
    await page.keyboard.press("Enter");
    await seeAsText("has 1 match");
    await page.getByRole("link", { name: work.name }).click();
    await see(page, "Fails over to");
    await seeAsText(`Workload ${work.name}`);
    await page.getByRole("link", { name: "Reboot waves" }).click();
    await seeAsText("2 nodes blocked");
    await page.getByRole("link", { name: "Queues" }).click();
    await see(page.getByRole("list", { name: "Lines" }), queue);
    await seeAsText(queue);
    await page.getByRole("link", { name: "Plan" }).click();
    await page.getByRole("button", { name: "Try placing" }).click();
    await seeAsText(`would be placed in ${cluster}`);
    assert.ok(requests.every((request) => !request.url().endsWith("/x")));

    const spare = fleets.node("-spare $(exit 1)", [], { capacity });
    await server.call("POST", "usage-reports", {
      clusterId: cluster,
      pool,
      partial: true,
      nodes: [spare, { name: node, state: "offline" }],
    });
    await page.getByRole("link", { name: "Fleet" }).click();
    await page.getByRole("link", { name: cluster }).click();
    await runInShell(await page.getByRole("group", { name: "Command" }).textContent());
    await see(page, "It survives the loss of any one rack.");
  });
});

test("the page's policy allows only its own files, and the browser refuses markup from strings", async (context) => {
  const server = await serverWith(context, []);
  const policy = (await fetch(server.url)).headers.get("content-security-policy");
  assert.match(policy, /default-src 'none'; script-src 'self'; style-src 'self';/);
  assert.doesNotMatch(policy, /unsafe|\*|data:/);
  const page = await browser.newPage();
  context.after(() => page.close());
  await page.goto(server.url);
  await assert.rejects(
    page.evaluate(() => document.createRange().createContextualFragment("<b>")),
    /TrustedHTML/,
  );
});

test("a map of over 10,000 nodes is drawn whole without listing workloads, and stays usable", async (context) => {
  const server = await serverWith(context, [fleets.large(10_040, 1)]);
  await visit(browser, server, "#/cluster?name=large", async (page, requests) => {
    // Locators by text or role would walk every tile at each try.
    const panel = page.locator(".panel");
    await page.locator(".map[aria-busy=false]").waitFor();
    assert.equal(await page.locator(".tile[title]").count(), 10_040);
    assert.deepEqual(
      requests.map((request) => request.url()).filter((url) => /v1.*(workloads|snapshot)/.test(url)),
      [],
    );
    await page.locator("[data-value=r250]").click();
    await see(panel, "40 workloads would move");
    await page.locator("main [type=search]").fill("node-9999");
    await see(page.locator("p[role=status]"), "matches 1 node.");
    await page.locator(".tile").click();
    assert.match((await rowsOf(panel, "Workloads"))[0][0], /^job-9999-0/);
  });
});
