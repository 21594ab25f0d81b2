#!/usr/bin/env python3
"""Measures storage, memory and start-up time on loopback, for the tables in docs/storage.md. Linux only.

  churn   placements and releases beside a report every second, measured after 1x and after 10x the work
  large   one report of 50,000 nodes and 1,000,000 workloads, the same again, and a restart
"""

import argparse
import http.client
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

ALLOCATIONS_AT_1X = 1000
CALLERS = 8
# History reaches its full size in seconds rather than in a month.
SHORT_HISTORY = "history = { sample_seconds = 1, snapshot_seconds = 5, retention_seconds = 10 }"


class Server:
    def __init__(self, binary, postgres, folder):
        self.postgres, self.folder, self.process = postgres, Path(folder), None
        (self.folder / "plimsoll.toml").write_text(SHORT_HISTORY)
        self.command = [Path(binary).resolve(), "serve", "--config", "plimsoll.toml", "--listen", "127.0.0.1:0"]
        self.command += ["--database-url", postgres or "sqlite://plimsoll.db"]

    def restart(self):
        """Kills it, and says how long a new process takes to be ready."""
        self.kill()
        started, log = time.monotonic(), self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stderr=output)
        while '"address"' not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.002)
        self.port = int(json.loads(log.read_text().splitlines()[0])["address"].rsplit(":", 1)[1])
        while self.send("GET", "/readyz")[0] != 200:
            time.sleep(0.01)
        return f"ready in {time.monotonic() - started:.2f} s ({self.cpu_seconds():.2f} s of CPU)"

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def send(self, method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request(method, path, body)
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    def call(self, method, path, body=None):
        status, reply = self.send(method, path, body)
        assert status < 300, reply
        return reply

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory(self):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines())
        now, peak = (int(status[key].split()[0]) // 1024 for key in ("VmRSS", "VmHWM"))
        return f"memory {now} MiB (peak {peak})"

    def storage(self):
        if not self.postgres:
            sizes = {file.name: file.stat().st_size / 2**20 for file in self.folder.glob("plimsoll.db*")}
            return f"file {sizes['plimsoll.db']:.1f} MiB + write-ahead log {sizes.get('plimsoll.db-wal', 0):.1f} MiB"
        tables = ("log", "checkpoints", "history")
        live = " + ".join(f"(SELECT coalesce(sum(length(payload)), 0) FROM {table})" for table in tables)
        on_disk = " + ".join(f"pg_total_relation_size('{table}')" for table in (*tables, "pools"))
        sizes = subprocess.check_output(["psql", "-XAtc", f"SELECT {live}, {on_disk}", self.postgres], text=True)
        return "records {:.1f} MiB, tables {:.1f} MiB".format(*(int(size) / 2**20 for size in sizes.split("|")))


def report(nodes, each, tick=0):
    """One workload on each node changes its measured use with every tick."""

    def node(number):
        workloads = [
            {"name": f"w{number}-{index}", "queue": f"q{index}", "resources": {"cpu": 1 + index % 2, "memory": "4Gi"}}
            for index in range(each)
        ]
        workloads[0]["resourcesUsed"] = {"cpu": f"{tick % 1000}m"}
        return json.dumps({"name": f"n{number}", "capacity": {"cpu": 64, "memory": "256Gi"}, "workloads": workloads})

    return ('{"clusterId": "c", "nodes": [' + ",".join(map(node, range(nodes))) + "]}").encode()


def churn(server):
    gang = json.dumps({"workloads": [{"count": 20, "resources": {"cpu": 1, "memory": "1Gi"}}]}).encode()

    def place_and_release(times):
        for _ in range(times):
            server.call("DELETE", "/v1/allocations/" + server.call("POST", "/v1/allocations", gang)["id"])

    server.call("POST", "/v1/usage-reports", report(100, 10))
    for factor, more in ((1, 1), (10, 9)):
        with ThreadPoolExecutor(CALLERS) as callers:
            work = [callers.submit(place_and_release, more * ALLOCATIONS_AT_1X // CALLERS) for _ in range(CALLERS)]
            while wait(work, timeout=1).not_done:
                server.call("POST", "/v1/usage-reports", report(100, 10, int(time.time())))
            [done.result() for done in work]
        revision = server.call("GET", "/v1/clusters/c")["revision"]
        print(f"{factor}x: revision {revision}; {server.storage()}; {server.memory()}; {server.restart()}")


def large(server):
    body = report(50_000, 20)
    for turn in ("first report", "the same again"):
        started, cpu = time.monotonic(), server.cpu_seconds()
        assert server.call("POST", "/v1/usage-reports", body)["redundant"]
        took = f"{time.monotonic() - started:.1f} s ({server.cpu_seconds() - cpu:.1f} s of CPU)"
        print(f"{turn}, {len(body) / 2**20:.0f} MiB: {took}; {server.storage()}; {server.memory()}")
    print(f"restart: {server.restart()}; {server.memory()}")
    cluster = server.call("GET", "/v1/clusters/c")
    assert (cluster["nodeCount"], cluster["workloadCount"], cluster["redundant"]) == (50_000, 1_000_000, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("churn", "large"))
    parser.add_argument("--binary", default="target/release/plimsoll")
    parser.add_argument("--postgres", metavar="URL", help="an empty database [default: a temporary SQLite file]")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = Server(arguments.binary, arguments.postgres, folder)
        try:
            server.restart()
            {"churn": churn, "large": large}[arguments.what](server)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
