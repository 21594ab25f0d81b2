// Answers must be true, current, and say what to do.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { eventually, launchBrowser, rowsOf, see, visit } from "./browser.js";
import { healthy, node, workload } from "./fleets.js";
import { runInShell, serverWith } from "./server.js";

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser?.close());

const commandOn = (page) => page.getByRole("group", { name: "Command" }).textContent();

test("a risk comes with its repair, whose command mends it while the page waits", async (context) => {
  const others = ["b", "c", "d"].map((name) => node(name, [workload(`${name}-1`, 2), workload(`${name}-2`, 1)]));
  const server = await serverWith(context, [{ clusterId: "c", nodes: [node("a", [workload("big", 6)]), ...others] }]);
  await visit(browser, server, "#/cluster?name=c", async (page, requests) => {
    await see(page, "Move 1 workload");
    const uncovered = (side) => page.getByRole("region", { name: side }).locator(".uncovered").count();
    assert.deepEqual([await uncovered("Before"), await uncovered("After")], [1, 0]);
    await runInShell(await commandOn(page));
    await page.getByRole("region", { name: "Summary" }).locator(".good").waitFor();
    assert.equal(await page.getByRole("region", { name: "What fixes it" }).count(), 0);

    const reads = () => requests.filter((request) => request.url().endsWith("/clusters/c")).length;
    const { revision } = await server.call("GET", "clusters/c");
    await eventually(() => requests.at(-1).url().includes(`after=${revision}`));
    const before = reads();
    await page.clock.runFor(8000);
    assert.equal(reads(), before);
  });
});

test("work that is down leads a list that is too long to show", async (context) => {
  const pinned = Array.from({ length: 1100 }, (_, index) =>
    workload(`a${index}`, "1m", { nodeSelector: { own: "a" } }),
  );
  const nodes = [node("a", pinned, { labels: { own: "a" } }), node("b", []), node("z", [workload("zulu", 1)])];
  const server = await serverWith(context, [{ clusterId: "c", nodes }]);
  await server.call("PUT", "clusters/c/nodes/z/state", { state: "offline" });
  await visit(browser, server, "#/cluster?name=c&workload=a999", async (page) => {
    assert.deepEqual(
      (await rowsOf(page, "Down workloads")).map(([name, node]) => [name, node]),
      [["zulu1 cpu", "z"]],
    );
    await see(page.locator(".panel"), "selector");
  });
});

test("a failure that strands covered work says what the cover is for", async (context) => {
  const inRack = (name, rack, workloads) => node(name, workloads, { labels: { rack } });
  const nodes = [
    inRack("a", "r1", [workload("db", 6, { failureDomain: "node" })]),
    inRack("b", "r1", []),
    inRack("c", "r2", [workload("web", 4)]),
  ];
  const server = await serverWith(context, [{ clusterId: "c", policy: { failureDomain: "rack" }, nodes }]);
  await visit(browser, server, "#/cluster?name=c&label=rack&value=r1", async (page) => {
    assert.match((await rowsOf(page, "Stranded"))[0][1], /its cover is for the loss of a alone/);
  });
});

test("a cluster that comes back with the same revision shows today's data", async (context) => {
  const server = await serverWith(context, [healthy]);
  const steps = async (page) => {
    await page.getByRole("button", { name: /^a: / }).waitFor();
    const { revision } = await server.call("GET", "clusters/healthy");
    await server.call("DELETE", "clusters/healthy");
    const again = await server.call("POST", "usage-reports", {
      clusterId: "healthy",
      pool: "new",
      nodes: [node("x", [])],
    });
    assert.equal(again.revision, revision);
    await page.getByRole("button", { name: /^x: / }).waitFor();
    await assert.rejects(
      server.call("POST", "usage-reports", { clusterId: "..", nodes: [] }),
      /cannot be written in a URL/,
    );
  };
  await visit(browser, server, "#/cluster?name=healthy", steps, { failures: /404/ });
});

test("a question that hangs shows no earlier answer and ends, and a refusal grows old", async (context) => {
  const server = await serverWith(context, [healthy]);
  const steps = async (page) => {
    const panel = page.locator(".panel");
    await see(panel, "Nothing would be stranded");
    await page.route("**/what-if", () => {});
    await page.getByRole("button", { name: /^b: / }).click();
    await see(panel, "Asking…");
    assert.equal(await panel.locator(".verdict").count(), 0);
    await page.clock.fastForward(31_000);
    await see(panel, "The service gave no answer in 30 s.");
    await page.unroute("**/what-if");
    await panel.getByRole("button", { name: "Ask again" }).click();
    await see(panel, "Nothing to move");

    await page.goto(`${server.url}/#/plan?size.cpu=7&ask=placement`);
    await see(page, "It would be refused");
    await see(page, "Add 1 node");
    await server.call("POST", "usage-reports", { clusterId: "healthy", partial: true, nodes: [node("c", [])] });
    await see(page.locator(".old"), "It would be refused");
    await page.getByRole("button", { name: "Ask again" }).first().click();
    await see(page, "1 workload would be placed");
  };
  await visit(browser, server, "#/cluster?name=healthy&node=a", steps, { failures: /409/ });
});

test("the plan names the real limit, takes every rule, and puts mistakes at their fields", async (context) => {
  const capacity = { cpu: 8, memory: "64Gi" };
  const plain = Array.from({ length: 10 }, (_, index) => node(`n${index}`, [], { capacity }));
  const taints = [{ key: "gpu", value: "true", effect: "NoSchedule" }];
  const accelerated = ["g1", "g2", "g3"].map((name) => node(name, [], { capacity: { ...capacity, gpu: 8 }, taints }));
  const server = await serverWith(context, [{ clusterId: "c", nodes: [...plain, ...accelerated] }]);
  await server.call("PUT", "pools/default/queues/research", { max: { cpu: 100 } });
  const steps = async (page) => {
    const ask = async (label, text) => {
      await page.getByLabel(label, { exact: true }).fill(text);
      await page.getByRole("button", { name: "How many fit?" }).click();
    };
    const seeFault = async (label, text) => {
      await see(page.locator(".fault"), text);
      assert.equal(await page.getByLabel(label, { exact: true }).getAttribute("aria-invalid"), "true");
    };
    await see(page, "None fit");
    await page.getByText("Tolerations and other rules").click();
    await ask("Tolerates", "gpu=true:NoSchedule");
    await see(page, "6 more fit");
    await see(page, "Limiting cause: of the 3 nodes that could take it, 3 lack cpu.");
    await ask("Any other fields of a workload, as JSON", '{"antiAffinity": [{"key": "x"}]}');
    await see(page, "3 more fit");

    await page.getByLabel("Ignore failover").uncheck();
    await page.getByLabel("Workloads to place").fill("3");
    await page.keyboard.press("Enter");
    await see(page, "1 node with 8 cpu, 64 Gi memory, 8 gpu");

    await ask("memory", "64");
    await seeFault("memory", "64 is 64 bytes. Did you mean 64Gi?");
    await ask("memory", "8 GB");
    await seeFault("memory", "Did you mean 8Gi?");
    await ask("memory", "8Gi");
    await ask("Queue", "reserach");
    await seeFault("Queue", "Did you mean research?");
    await ask("Queue", "research");
    await ask("Tolerates", "gpu:Sometimes");
    await seeFault("Tolerates", "NoSchedule");
  };
  await visit(browser, server, "#/plan?size.cpu=4&size.gpu=1&ignoreFailover=on&ask=forecast", steps, {
    failures: /409|422/,
  });
});

test("names that differ get tile labels that differ, wherever the difference is", async (context) => {
  const long = "gke-production-europe-west1-general-purpose";
  const names = [1, 2, 10].flatMap((n) => [
    `${long}-${n}`,
    `${n}-${long}`,
    `${long}-${n}-${long}`,
    `${long}-${n}-${long}-x-${long}`,
  ]);
  const server = await serverWith(context, [{ clusterId: "c", nodes: names.map((name) => node(name, [])) }]);
  await visit(browser, server, "#/cluster?name=c", async (page) => {
    await see(page, "gke-pr…eneral-purpose-10");
    await see(page, "gke-pr…ose-2-gke-produc…");
    assert.equal(new Set(await page.locator(".tile b").allTextContents()).size, names.length);
  });
});
