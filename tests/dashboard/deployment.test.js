// The dashboard as it is deployed: on Postgres, with weeks of history, two replicas, and a proxy in front.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { gzipSync } from "node:zlib";

import { eventually, launchBrowser, rowsOf, see, visit } from "./browser.js";
import { healthy, node, workload } from "./fleets.js";
import { runInShell, serverWith } from "./server.js";

const { PLIMSOLL_TEST_POSTGRES_URL: POSTGRES, PLIMSOLL_TEST_POSTGRES_BIN: TOOLS } = process.env;
const [MINUTE, DAY] = [60_000, 86_400_000];

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser?.close());

const psql = (url, input) =>
  execFileSync(join(TOOLS, "psql"), ["-qAt", "-v", "ON_ERROR_STOP=1", url], { input, encoding: "utf8" });

function newDatabase(name) {
  psql(POSTGRES, `CREATE DATABASE ${name}`);
  return POSTGRES.replace(/\w+$/, name);
}

/** Serves the replicas under a prefix, and goes on to the next when one does not answer. */
async function proxyFor(context, replicas) {
  const prefix = "/tools/plimsoll";
  let current = 0;
  const proxy = createServer((incoming, outgoing) => {
    if (!incoming.url.startsWith(`${prefix}/`)) return outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const tried = current;
    const upstream = request(replicas[tried].url + incoming.url.slice(prefix.length), { method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    upstream.on("error", () => {
      current = Math.min(tried + 1, replicas.length - 1);
      if (!outgoing.headersSent) outgoing.writeHead(502);
      outgoing.end("Bad Gateway");
    });
    incoming.pipe(upstream);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  context.after(() => proxy.close().closeAllConnections());
  return { url: `http://127.0.0.1:${proxy.address().port}${prefix}` };
}

test("under a prefix, a page follows another replica's writes and outlives its own replica", async (context) => {
  const database = newDatabase("replicas");
  const first = await serverWith(context, [{ ...healthy, nodes: [...healthy.nodes, node("c", [])] }], { database });
  const second = await serverWith(context, [], { database });
  const steps = async (page) => {
    await see(page, "It survives the loss of any one node.");
    await second.call("POST", "usage-reports", { clusterId: "newcomer", pool: "other", nodes: [] });
    await see(page, "newcomer");
    await page.getByRole("link", { name: "healthy" }).click();
    await see(page, "Try a failure");

    first.die();
    await second.call("PUT", "clusters/healthy/nodes/a/state", { state: "offline" });
    await see(page, "1 workload is not running now: web.");
    await runInShell(await page.getByRole("group", { name: "Command" }).textContent());
    await see(page, "It survives the loss of any one node.");
    assert.equal(await page.getByRole("alert").textContent(), "");

    second.die();
    await see(page, "These figures are out of date.");
  };
  await visit(browser, await proxyFor(context, [first, second]), "", steps, { failures: /502/ });
});

/** The stored sample as of another time. The trailer of a gzip stream has the checksum that a record ends in. */
function restamped(hex, time) {
  const payload = Buffer.from(hex, "hex");
  const json = payload
    .subarray(2, -4)
    .toString()
    .replace(/\b\d{13}\b/, time);
  const record = Buffer.concat([payload.subarray(0, 2), Buffer.from(json)]);
  return Buffer.concat([record, gzipSync(record).subarray(-8, -4)]).toString("hex");
}

test("weeks of history keep a peak of seconds through thinning, and show an outage as a gap", async (context) => {
  const database = newDatabase("weeks");
  const report = (clusterId, cpu) => ({ clusterId, nodes: [node("a", [workload("web", cpu)])] });
  const recorder = await serverWith(context, [report("calm", 2), report("burst", 7)], { database });
  const stored = () =>
    psql(database, "SELECT encode(payload, 'hex') FROM history WHERE kind = 'sample' ORDER BY cluster DESC").split(
      "\n",
    );
  await eventually(() => stored().length === 3);
  const [calm, burst] = stored();
  await recorder.call("DELETE", "clusters/burst");

  const end = Math.floor(Date.now() / DAY) * DAY;
  const times = Array.from({ length: 21 * 96 }, (_, index) => end - (index + 1) * 15 * MINUTE);
  const samples = times.filter((time) => time < end - 12 * DAY || time >= end - 10 * DAY).map((time) => [time, calm]);
  samples.push([end - 5 * DAY + MINUTE, burst], [end - 5 * DAY + MINUTE + 10_000, calm]);
  const rows = samples.map(([time, hex]) => `('calm', 'sample', ${time}, ${time}, 1, '\\x${restamped(hex, time)}')`);
  psql(database, `INSERT INTO history VALUES ${rows.join(", ")}`);
  // A replica thins when it starts.
  const server = await serverWith(context, [], { database });
  await eventually(() => Number(psql(database, `SELECT count(*) FROM history WHERE at < ${end}`)) === rows.length - 2);

  await visit(browser, server, "#/queues?period=30d&queue=default", async (page) => {
    await page.getByText("As a table").click();
    const steps = (await rowsOf(page, "Peaks")).reverse().slice(0, 21 * 8);
    const runs = steps.map(([, allocated]) => allocated).filter((value, index, all) => value !== all[index - 1]);
    assert.deepEqual(runs, ["2", "not measured", "2", "7", "2"]);
    assert.equal(steps.filter(([, allocated]) => allocated === "7").length, 1);
    assert.ok(steps.every(([, , used]) => used === "not measured"));
    await see(page, "The gaps are where a cluster was stale: calm");
  });
});
