#!/usr/bin/env python3
"""A host agent: it runs each workload that Plimsoll assigns to its node as a local process.

Usage: agent.py SERVER CLUSTER NODE. A workload's `command` annotation says what to run. PLIMSOLL_TOKEN is sent if set.
The loop is the whole protocol: report until that is acknowledged, read the assignments, obey them, and start again.
"""

import json
import os
import shlex
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from datetime import datetime, timezone
from typing import Any

CAPACITY = {"cpu": 8, "memory": "16Gi"}
# The longest between two reports, and so how soon a process that has died is noticed.
HEARTBEAT_SECONDS = 5
Json = Any


class Agent:
    def __init__(self, server: str, cluster: str, node: str) -> None:
        self.server, self.cluster, self.node = server, cluster, node
        self.running: dict[str, tuple[subprocess.Popen[bytes], Json]] = {}

    def call(self, path: str, body: Json = None) -> Json:
        data = None if body is None else json.dumps(body).encode()
        token = os.environ.get("PLIMSOLL_TOKEN")
        request = urllib.request.Request(self.server + path, data, {"Authorization": f"Bearer {token}"} if token else {})
        with urllib.request.urlopen(request, timeout=HEARTBEAT_SECONDS + 10) as reply:
            return json.load(reply)

    def report(self) -> None:
        self.running = {name: entry for name, entry in self.running.items() if entry[0].poll() is None}
        workloads = [{"name": name, "resources": resources} for name, (_, resources) in self.running.items()]
        node = {"name": self.node, "capacity": CAPACITY, "workloads": workloads}
        # The time lets the service tell a report that comes late from a new one.
        now = datetime.now(timezone.utc).isoformat()
        self.call("/v1/usage-reports", {"clusterId": self.cluster, "partial": True, "reportTime": now, "nodes": [node]})

    def assignments(self, after: int | None) -> Json:
        cluster, node = (urllib.parse.quote(name, safe="") for name in (self.cluster, self.node))
        wait = "" if after is None else f"?after={after}&waitSeconds={HEARTBEAT_SECONDS}"
        return self.call(f"/v1/clusters/{cluster}/nodes/{node}/assignments{wait}")

    def obey(self, todo: Json) -> None:
        # A process cannot migrate. Once it is reported gone, its destination is told to start it.
        for entry in todo["stop"] + todo["migrate"]:
            self.stop(entry["workload"], entry.get("reason", "moving"))
        for entry in todo["resize"]:
            if entry["workload"] in self.running:
                self.running[entry["workload"]] = self.running[entry["workload"]][0], entry["resources"]
        for workload in todo["start"]:
            if workload["name"] not in self.running:
                self.start(workload)

    def start(self, workload: Json) -> None:
        command = workload.get("annotations", {}).get("command", "sleep 3600")
        try:
            process = subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL)
        except (OSError, ValueError, IndexError) as error:
            return self.say(f"cannot start {workload['name']}: {error}")
        self.running[workload["name"]] = process, workload["resources"]
        self.say(f"started {workload['name']} as process {process.pid}")

    def stop(self, name: str, reason: str) -> None:
        if name in self.running:
            process, _ = self.running.pop(name)
            process.kill()
            # It may be reported gone only once it is.
            process.wait()
            self.say(f"stopped {name} ({reason})")

    def say(self, text: str) -> None:
        # In one write, so that the lines of agents that share a terminal stay apart.
        print(f"{self.node}: {text}\n", end="", flush=True)

    def run(self) -> None:
        revision = None
        try:
            while True:
                try:
                    self.report()
                    todo = self.assignments(revision)
                except OSError as error:
                    self.say(f"will try again: {error}")
                    time.sleep(1)
                    continue
                self.obey(todo)
                revision = todo["revision"]
        finally:
            for name in list(self.running):
                self.stop(name, "the agent is ending")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    Agent(*sys.argv[1:]).run()
