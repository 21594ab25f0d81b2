// Runs the real binary on loopback, with its data in a throwaway folder.

import assert from "node:assert/strict";
import { exec, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const BINARY = process.env.PLIMSOLL_BINARY ?? fileURLToPath(new URL("../../target/debug/plimsoll", import.meta.url));
// The caller's own settings, such as DATABASE_URL, must not reach the server.
const env = { PATH: process.env.PATH };

/** Returns a new token, and the configuration that admits it. */
export function makeToken(role) {
  const made = spawnSync(BINARY, ["token", "--name", role, "--role", role], { encoding: "utf8", env });
  assert.equal(made.status, 0, made.stderr);
  return { token: made.stderr.match(/[\w-]{32,}/)[0], config: made.stdout };
}

/** Runs a command as the page shows it, in a shell. */
export function runInShell(command) {
  return promisify(exec)(command, { env: { PATH: `${dirname(resolve(BINARY))}:${env.PATH}` } });
}

/** A server for one test, which has had these reports. */
export async function serverWith(context, reports, settings) {
  const server = await startServer(settings);
  context.after(() => server.stop());
  for (const report of reports) await server.call("POST", "usage-reports", report);
  return server;
}

export async function startServer({ demo = false, config = "", database } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "plimsoll-dashboard-"));
  writeFileSync(join(folder, "plimsoll.toml"), config);
  const data = demo ? ["--demo"] : ["--database-url", database ?? `sqlite://${join(folder, "data.db")}`];
  const flags = ["--listen", "127.0.0.1:0", "--config", join(folder, "plimsoll.toml"), ...data];
  const child = spawn(BINARY, ["serve", ...flags], { env, stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  const kill = () => child.kill();
  process.once("exit", kill);

  const url = `http://${await listeningAddress(child)}`;
  while (!(await fetch(`${url}/readyz`)).ok) await new Promise((resolve) => setTimeout(resolve, 50));
  return {
    url,
    async call(method, path, body) {
      const response = await fetch(`${url}/v1/${path}`, { method, body: JSON.stringify(body) });
      const reply = await response.json();
      assert.ok(response.ok, JSON.stringify(reply));
      return reply;
    },
    die: () => child.kill("SIGKILL"),
    async stop() {
      process.off("exit", kill);
      kill();
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

function listeningAddress(child) {
  return new Promise((resolve, reject) => {
    let last = "";
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        last = line;
        const address = line.match(/"address":"(?:http:\/\/)?([^"]+)"/)?.[1];
        if (address) resolve(address);
      });
    }
    child.once("close", () => reject(new Error(`the server stopped: ${last}`)));
  });
}
