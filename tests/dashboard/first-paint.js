// Measures how soon the map of 10,000 nodes with 100,000 workloads is painted. It asserts nothing, and is no test.
// Usage: PLIMSOLL_BINARY=target/release/plimsoll node tests/dashboard/first-paint.js

import { availableParallelism, loadavg } from "node:os";

import { launchBrowser } from "./browser.js";
import { large } from "./fleets.js";
import { startServer } from "./server.js";

const RUNS = 7;

/** Runs in the page. A task that is queued from an animation frame runs once that frame has been painted. */
function watchForMap() {
  const painted = (selector) =>
    new Promise((resolve) => {
      const look = () =>
        document.querySelector(selector) ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
      requestAnimationFrame(look);
    });
  globalThis.mapPainted = Promise.all([painted(".map[aria-busy]"), painted(".map[aria-busy=false]")]);
}

function spread(times) {
  const sorted = times.map(Math.round).sort((a, b) => a - b);
  return `median ${sorted[RUNS >> 1]} ms (${sorted[0]} to ${sorted.at(-1)})`;
}

const browser = await launchBrowser();
for (const failureDomain of ["rack", "node"]) {
  const server = await startServer();
  await server.call("POST", "usage-reports", large(10_000, 10, failureDomain));
  const times = [];
  for (let run = 0; run < RUNS; run++) {
    const page = await browser.newPage({ viewport: { width: 1366, height: 800 } });
    await page.addInitScript(watchForMap);
    const session = await page.context().newCDPSession(page);
    await session.send("Performance.enable", { timeDomain: "threadTicks" });
    await page.goto(`${server.url}/#/cluster?name=large`);
    const painted = await page.evaluate(() => globalThis.mapPainted);
    const { metrics } = await session.send("Performance.getMetrics");
    times.push([...painted, metrics.find(({ name }) => name === "TaskDuration").value * 1000]);
    await page.close();
  }
  const [first, whole, cpu] = [0, 1, 2].map((index) => spread(times.map((run) => run[index])));
  console.log(`failure domain ${failureDomain}: first paint ${first}, every tile ${whole}, main thread CPU ${cpu}`);
  await server.stop();
}
console.log(`Chromium ${browser.version()}, ${availableParallelism()} cores, load average ${loadavg()[0].toFixed(1)}`);
await browser.close();
