// Each view of the demo fleet, compared with what the API answers.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { launchBrowser, rowsOf, see, visit } from "./browser.js";
import { startServer } from "./server.js";

let browser, server;
before(async () => ([browser, server] = await Promise.all([launchBrowser(), startServer({ demo: true })])));
after(() => Promise.all([browser?.close(), server?.stop()]));

const panelOf = (page) => page.getByRole("complementary", { name: "Selection" });
const whatIf = (cluster, remove) => server.call("POST", `clusters/${cluster}/what-if`, { remove });
const focusedName = (page) =>
  page.evaluate(() => document.activeElement.dataset.node ?? document.activeElement.textContent);

test("the fleet shows each cluster's verdict, report age and load, and leads to its map", () =>
  visit(browser, server, "", async (page) => {
    const { allocated, loadLine, capacity } = await server.call("GET", "clusters/lon-1");
    const london = page.getByRole("article", { name: "Cluster lon-1" });
    await see(page, "1 down, 1 at risk, 1 unknown, 1 unchecked, 1 likely, 3 safe");
    await see(london, "It survives the loss of any one rack.");
    await see(london, /reported \d+ (s|min) ago/);
    const cpu = london.getByRole("group", { name: "cpu" });
    for (const text of [`${allocated.cpu} allocated`, `${loadLine.cpu} load line`, `${capacity.cpu} capacity`])
      await see(cpu, text);
    const width = async (part) => (await cpu.locator(part).boundingBox()).width;
    assert.ok(Math.abs((await width(".allocated")) / (await width(".capacity")) - allocated.cpu / capacity.cpu) < 0.01);

    await london.getByRole("link", { name: "lon-1" }).click();
    await see(page, "Try a failure");
    assert.deepEqual(await page.locator(".domain header button").allTextContents(), [
      "rack r1",
      "rack r2",
      "rack r3",
      "rack r4",
    ]);
    assert.equal(await page.locator(".tile").count(), 24);
  }));

test("clicking a rack shows the moves that the service plans, and its address brings them back", () =>
  visit(browser, server, "#/cluster?name=lon-1", async (page) => {
    const { moves } = await whatIf("lon-1", { labels: { rack: "r2" } });
    const expected = moves.map(({ workload, from, to }) => [workload, from, to]);
    await page.getByRole("button", { name: "rack r2" }).click();
    await see(panelOf(page), "Nothing would be stranded");
    assert.deepEqual(await rowsOf(page, "Moves"), expected);
    assert.equal(await page.locator(".tile[aria-current]").count(), 6);
    assert.equal(await page.locator(".tile[data-takes]").count(), new Set(moves.map(({ to }) => to)).size);
    await page.getByText(`Show all ${moves.length}`).click();
    await see(panelOf(page), moves.at(-1).workload);

    await page.reload();
    assert.deepEqual(await rowsOf(page, "Moves"), expected);
    await page.goBack();
    await see(page, "Try a failure");
    assert.equal(await page.locator(".tile[aria-current], .tile[data-takes]").count(), 0);
  }));

test("clicking a node shows what would be lost, and the node's ledger", () =>
  visit(browser, server, "#/cluster?name=fra-1", async (page) => {
    await page.getByRole("button", { name: "n2: 50% of cpu used, 25% in reserve" }).click();
    await see(panelOf(page), "4 workloads would be lost");
    assert.deepEqual(await rowsOf(page, "Moves"), [["scores-2", "n3"]]);
    assert.deepEqual(await rowsOf(page, "Ledger"), [
      ["Capacity", "16", "64 Gi", "1 Ti"],
      ["Baseline", "0", "0", "0"],
      ["Workloads", "8", "24 Gi", "200 Gi"],
      ["Replicas held", "0", "0", "200 Gi"],
      ["Used", "8", "24 Gi", "400 Gi"],
      ["Free", "8", "40 Gi", "624 Gi"],
      ["Failover reserve", "4", "16 Gi", "0"],
    ]);
    assert.equal((await rowsOf(page, "Workloads")).length, 5);
    await page.getByLabel("Shade by").selectOption("disk");
    await page.getByRole("button", { name: "n2: 39% of disk used" }).waitFor();
  }));

test("the map, a failure and the search work by keyboard alone", () =>
  visit(browser, server, "#/cluster?name=lon-1", async (page) => {
    await see(page, "Try a failure");
    for (let stops = 0; (await focusedName(page)) !== "rack r1"; stops++) {
      assert.ok(stops < 20);
      await page.keyboard.press("Tab");
    }
    for (const key of ["ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    await see(panelOf(page), "Nothing would be stranded");
    await see(panelOf(page), "If node r1-n2 failed");
    await page.keyboard.press("Tab");
    assert.equal(await focusedName(page), "Close");
    await page.keyboard.press("Escape");
    await see(page, "Try a failure");
    assert.equal(await focusedName(page), "r1-n2");

    const { node } = await server.call("GET", "clusters/lon-1/workloads/training-3");
    await page.keyboard.type("/TRAINING-3\n");
    assert.deepEqual(await rowsOf(page, "Matches"), [["training-3", "Workload", "lon-1", node]]);
    for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
    await see(panelOf(page), "Fails over to");
    await page.keyboard.press("Tab");
    assert.equal(await focusedName(page), "Close");
    await page.keyboard.press("Enter");
    await see(page, "Try a failure");
    assert.equal(await focusedName(page), "rack r1");
    await page.getByLabel("Filter nodes").fill("rack=r4");
    await see(page, "matches 6 nodes");
  }));

test("one search covers the fleet, exact matches first", () =>
  visit(browser, server, "#/search?name=n1", async (page) => {
    const names = (await rowsOf(page, "Matches")).map(([name]) => name);
    assert.deepEqual(names, [...Array(6).fill("n1"), "r1-n1", "r2-n1", "r3-n1", "r4-n1"]);
    await page.goto(`${server.url}/#/search?name=train`);
    await page.getByRole("link", { name: "train", exact: true }).click();
    await see(panelOf(page), "After the worst loss");
  }));

test("the reserve, devices, guarantees and the line are shown", () =>
  visit(browser, server, "#/cluster?name=gpu-1&node=g1", async (page) => {
    await see(page, "over, and preemptible");
    await see(page, "Of that, in the reserve");
    await see(page, "2.8 in slivers of devices");
    assert.deepEqual((await rowsOf(page, "Devices")).map(([, held]) => held).sort(), ["100%", "100%", "60%", "70%"]);
    await page.goto(`${server.url}/#/queues?pool=labs&resource=gpu`);
    const research = (await rowsOf(page, "Queues in gpu"))[1];
    assert.deepEqual(research.slice(0, 7), [
      "research92% of its gpu quota",
      "9.2",
      "not measured",
      "4",
      "10",
      "0",
      "1",
    ]);
    assert.match((await rowsOf(page, "Waiting"))[0][1], /limited to 10 of gpu/);
  }));

test("maintenance shows the service's tolerance, waves and consolidation", () =>
  visit(browser, server, "#/cluster?name=fra-1&maintenance=tolerance", async (page) => {
    const { witness } = await server.call("GET", "clusters/fra-1/tolerance");
    await see(page, `Losing ${witness.join(", ")} strands something.`);
    const { waves } = await server.call("POST", "clusters/fra-1/waves", {});
    await page.getByRole("link", { name: "Reboot waves" }).click();
    assert.deepEqual(
      (await rowsOf(page, "Waves")).map(([, nodes]) => nodes),
      waves.map(({ nodes }) => nodes.join(", ")),
    );
    const { nodes } = await server.call("POST", "clusters/fra-1/consolidations", {});
    await page.getByRole("link", { name: "Consolidate" }).click();
    await see(page, `${nodes.length} nodes can go`);
    await page.getByRole("link", { name: "Rebalance" }).click();
    await page.waitForURL(/maintenance=rebalance/);
    await page.goto(page.url().replace("fra-1", "lon-1"));
    await see(page, "would even out the load");
  }));

test("queues form a tree with quotas and shares, and their history adds up the clusters", () =>
  visit(browser, server, "#/queues", async (page) => {
    const search = await server.call("GET", "pools/default/queues/search");
    const rows = await rowsOf(page, "Queues in cpu");
    assert.deepEqual(
      rows.map(([name]) => name.replace(/\d+%.*/, "")),
      ["analytics", "games", "retail", "search in retail", "shop in retail"],
    );
    const share = `${Math.round(search.share * 100)}% · within its fair 17%`;
    assert.deepEqual(rows[3].slice(1), [
      search.allocated.cpu,
      search.used.cpu,
      "none",
      "200",
      search.headroom.cpu,
      "0",
      "1",
      share,
    ]);
    assert.equal(rows[1][4], "no limit");

    const lines = page.getByRole("list", { name: "Lines" });
    for (const [name, allocated] of rows.slice(0, 3)) await see(lines, `${name.replace(/\d+%.*/, "")} ${allocated}`);
    await page.getByRole("link", { name: "search" }).click();
    await see(lines, `Used ${search.used.cpu}`);
    await page.getByLabel("Resource").selectOption("memory");
    await see(lines, `Allocated ${parseInt(search.allocated.memory)} Gi`);
    await page.locator(".chart canvas").waitFor();
  }));

test("a forecast shows its tiers and what limits it", () =>
  visit(browser, server, "#/plan?cluster=fra-1", async (page) => {
    const workload = { resources: { cpu: 3, memory: "2Gi" } };
    const { count, tiers } = await server.call("POST", "forecasts", {
      cluster: "fra-1",
      workload,
      tiered: { min: { cpu: 1 } },
    });
    assert.ok(tiers.length > 1);
    await page.getByLabel("cpu", { exact: true }).fill("3");
    await page.getByLabel("memory", { exact: true }).fill("2Gi");
    await page.getByLabel("Then fill up with smaller sizes").check();
    await page.getByLabel("Smallest cpu").fill("1");
    await page.keyboard.press("Enter");
    await see(page, `${count} more fit, counting smaller sizes`);
    const expected = tiers.map(({ resources, count }) => [
      `${resources.cpu} cpu, ${parseInt(resources.memory)} Gi memory`,
      String(count),
    ]);
    assert.deepEqual(await rowsOf(page, "Tiers"), expected);

    await page.getByLabel("Then fill up with smaller sizes").uncheck();
    await page.getByLabel("Where").selectOption("lon-1");
    await page.getByLabel("cpu", { exact: true }).fill("8");
    await page.getByLabel("Queue").fill("search");
    await page.keyboard.press("Enter");
    await see(page, 'Limiting cause: queue "search" is limited to 200 of cpu');
    await page.getByLabel("Stop counting at").fill("2");
    await page.getByLabel("Ignore failover").check();
    await page.getByRole("button", { name: "How many fit?" }).click();
    await see(page, "At least 2 more fit");
    await see(page, "Failover is ignored");
  }));

test("a dry run shows placements, a refusal's reasons or a mistake, and places nothing", async () => {
  const { revision } = await server.call("GET", "pools/default");
  const steps = async (page) => {
    const tryWith = async (cpu) => {
      await page.getByLabel("cpu", { exact: true }).fill(cpu);
      await page.getByLabel("Workloads to place").press("Enter");
    };
    await see(page, "3 workloads would be placed in lon-1");
    assert.equal((await rowsOf(page, "Placements")).length, 3);
    await page.getByLabel("Only on nodes labelled").fill("rack = r1");
    await tryWith("100");
    await see(page, "It would be refused");
    await see(page, "Limiting cause: no node that it may use is large enough in cpu.");
    const reasons = await rowsOf(page, "Reasons");
    assert.deepEqual(
      reasons.map(([words, nodes]) => [words.split(" (")[0], nodes]),
      [
        ["Do not match its selector, affinity or node list", "18"],
        ["Lack cpu", "6"],
      ],
    );
    await tryWith("lots");
    await see(page.locator(".fault"), '"lots" has no digits');
    await tryWith("");
    await see(page.locator(".fault"), "Give an amount");
  };
  await visit(browser, server, "#/plan?cluster=lon-1&size.cpu=2&count=3&ask=placement", steps, { failures: /409|422/ });
  assert.equal((await server.call("GET", "pools/default")).revision, revision);
});

test("every view fits a dark phone, where a selection opens in sight", () => {
  const steps = async (page) => {
    const views = {
      "#/": "lon-1",
      "#/queues": "As a table",
      "#/plan": "Ask before you place",
      "#/search?name=n1": "r4-n1",
      "#/queues?pool=labs": "Waits for",
      "#/plan?cluster=lon-1&size.cpu=30&ask=forecast&priority=1": "Before",
      "#/cluster?name=dub-1&maintenance=waves": "Before",
      "#/cluster?name=lon-1": "rack r4",
    };
    for (const [address, text] of Object.entries(views)) {
      await page.goto(`${server.url}/${address}`);
      await see(page, text);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, address);
    }
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(14, 19, 24)");
    await page.getByRole("button", { name: /^r4-n6/ }).tap();
    await see(page, "Nothing would be stranded");
    const { y, height } = await panelOf(page).getByRole("status").boundingBox();
    assert.ok(y > 0 && y + height < 740);
  };
  return visit(browser, server, "", steps, {
    viewport: { width: 360, height: 740 },
    hasTouch: true,
    colorScheme: "dark",
  });
});

test("an address that leads nowhere says so", () => {
  const steps = async (page) => {
    await see(page, "Not found");
    await page.goto(`${server.url}/#/cluster?name=lon-1&node=gone`);
    await see(page, "This cluster has no node gone.");
    await page.goto(`${server.url}/#/nonsense`);
    await page.getByRole("link", { name: "Go to the fleet" }).click();
    await see(page, "1 down");
    await page.goto(`${server.url}/#/cluster?name=..`);
    await see(page, "cannot be written in a URL");
  };
  return visit(browser, server, "#/cluster?name=gone", steps, { failures: /404/ });
});
