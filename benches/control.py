#!/usr/bin/env python3
"""Times what follows a change, on a real server: `agents`, `line`, `remedies`, `reads`, `replicas`, `million`, `ganeti`.

Give some of those, or none for all.

PLIMSOLL names the binary. With DATABASE_URL, an empty Postgres database, `agents` also waits on a second replica.
`replicas` needs it.
"""

import asyncio
import contextlib
import http.client
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

BINARY = os.environ.get("PLIMSOLL", "target/release/plimsoll")
Json = Any


class Api:
    def __init__(self, port: int, process: int = 0) -> None:
        self.port, self.process = port, process
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def call(self, method: str, path: str, body: Json = None) -> Json:
        return json.loads(self.send(method, path, json.dumps(body) if body is not None else None))

    def send(self, method: str, path: str, body: str | None = None) -> bytes:
        self.connection.request(method, path, body)
        reply = self.connection.getresponse()
        text = reply.read()
        assert reply.status < 300 or reply.status == 409, text
        return text


@contextlib.contextmanager
def server(url: str | None = None, core: int | None = None) -> Iterator[Api]:
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        flags = ["--listen", f"127.0.0.1:{port}", "--database-url", url or f"sqlite://{folder}/p.db"]
        pinning = [] if core is None else ["taskset", "--cpu-list", str(core)]
        with subprocess.Popen([*pinning, BINARY, "serve", *flags], stderr=subprocess.DEVNULL) as process:
            try:
                for _ in range(200):
                    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.05)
                yield Api(port, process.pid)
            finally:
                process.terminate()


def timed(work: Callable[[], Json]) -> tuple[float, Json]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def cluster(name: str, count: int, each: Callable[[int], list[int]], **policy: Json) -> Json:
    """Nodes of 64 cores and 256 GiB, with workloads of so many quarter cores and 2 to 5 GiB a core."""
    rng = random.Random(1)

    def node(index: int) -> Json:
        sizes = [{"cpu": f"{250 * size}m", "memory": f"{256 * size * rng.randint(2, 5)}Mi"} for size in each(index)]
        lines = [{"name": f"w{index}-{number}", "resources": size} for number, size in enumerate(sizes)]
        labels = {"zone": f"z{index % 3}"}
        return {"name": f"n{index}", "labels": labels, "capacity": {"cpu": 64, "memory": "256Gi"}, "workloads": lines}

    return {"clusterId": name, "policy": policy, "nodes": [node(index) for index in range(count)]}


def agents() -> None:
    """1,000 agents wait. A host dies, and those that must act are timed from just before it is marked."""
    url = os.environ.get("DATABASE_URL")
    with server(url) as writer, server(url) if url else contextlib.nullcontext(writer) as reader:
        writer.call("POST", "/v1/usage-reports", cluster("c", 1000, lambda _: [4] * 30, autoFailover=True))
        revision = reader.call("GET", "/v1/clusters/c/nodes/n0/assignments")["revision"]
        lost = writer.call("GET", "/v1/clusters/c/workloads?node=n500")["items"]
        woken: dict[str, float] = {}

        async def wait(node: str) -> None:
            incoming, outgoing = await asyncio.open_connection("127.0.0.1", reader.port)
            path = f"/v1/clusters/c/nodes/{node}/assignments?after={revision}&waitSeconds=60"
            outgoing.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert b" 200 " in await incoming.readline()
            woken[node] = time.perf_counter()

        async def drill() -> float:
            waiters = [asyncio.create_task(wait(f"n{index}")) for index in range(1000) if index != 500]
            await asyncio.sleep(3)
            started = time.perf_counter()
            await asyncio.to_thread(writer.call, "PUT", "/v1/clusters/c/nodes/n500/state", {"state": "offline"})
            await asyncio.sleep(2)
            for waiter in waiters:
                waiter.cancel()
            return started

        started = asyncio.run(drill())
        assert set(woken) == {workload["failoverNode"] for workload in lost}, "exactly those that must act are woken"
        replica = "another replica" if url else "the same server"
        print(f"{len(woken)} of 999 agents on {replica} woke, the last after {1000 * (max(woken.values()) - started):.0f} ms")


def line() -> None:
    """Queues of weights 1, 2 and 3 have 100,000 allocations waiting for a full cluster, whose work then ends one by one."""
    with server() as api:
        api.call("POST", "/v1/usage-reports", cluster("c", 100, lambda _: []))
        queues = {"red": 1, "green": 2, "blue": 3}
        for queue, weight in queues.items():
            api.call("PUT", f"/v1/pools/default/queues/{queue}", {"weight": weight})

        def ask(own: Api, queue: str, cores: int) -> Json:
            workload = {"resources": {"cpu": cores, "memory": f"{2 * cores}Gi"}}
            return own.call("POST", "/v1/allocations", {"queue": queue, "wait": True, "workloads": [workload]})

        held = [ask(api, "first", 8)["id"] for _ in range(99 * 8)]

        def fill(seed: int) -> None:
            own, rng = Api(api.port), random.Random(seed)
            for index in range(12_500):
                assert ask(own, list(queues)[index % 3], rng.choice([1, 2, 4, 8]))["status"] == "waiting"

        fillers = [threading.Thread(target=fill, args=(seed,)) for seed in range(8)]
        for filler in fillers:
            filler.start()
        for filler in fillers:
            filler.join()
        # What a release makes room for is placed in the commit that answers it.
        times = sorted(timed(lambda: api.call("DELETE", f"/v1/allocations/{each}"))[0] for each in held)
        cores = {queue: float(api.call("GET", f"/v1/pools/default/queues/{queue}")["allocated"]["cpu"]) for queue in queues}
        shares = ", ".join(f"{100 * held / sum(cores.values()):.1f}%" for held in cores.values())
        print(f"release and placement: median {1000 * statistics.median(times):.1f} ms, p99 {1000 * times[len(times) * 99 // 100]:.1f} ms")
        print(f"shares of {sum(cores.values()):.0f} cores: {shares}")


def remedies() -> None:
    """1,000 nodes and 30,000 workloads. Placements into another cluster of the pool are timed meanwhile."""
    rng = random.Random(2)

    def sizes(count: int) -> list[int]:
        return [rng.choice([1, 2, 4, 8, 12]) for _ in range(count)]

    uneven = cluster("uneven", 1000, lambda index: sizes(20 + index % 21))
    holes = cluster("holes", 1000, lambda index: [200] if index < 20 else sizes(30))
    zones = cluster("zones", 1000, lambda _: sizes(30) + [10, 10], failureDomain="zone")
    with server() as api:
        for report in (uneven, holes, zones, cluster("side", 50, lambda _: [])):
            api.call("POST", "/v1/usage-reports", report)
        kind = {"capacity": {"cpu": 64, "memory": "256Gi"}}
        questions = [("holes", "repairs", {}), ("zones", "repairs", {"add": [kind]}), ("uneven", "rebalances", {})]
        questions += [("uneven", "consolidations", {}), ("uneven", "waves", {}), ("uneven", "tolerance", None)]
        for name, route, body in questions:
            waits: list[float] = []
            done = threading.Event()

            def place() -> None:
                own, request = Api(api.port), {"cluster": "side", "workloads": [{"resources": {"cpu": "1m"}}]}
                while not done.wait(0.02):
                    waits.append(timed(lambda: own.call("POST", "/v1/allocations", request))[0])

            placer = threading.Thread(target=place)
            placer.start()
            seconds, reply = timed(lambda: api.call("POST" if body is not None else "GET", f"/v1/clusters/{name}/{route}", body))
            done.set()
            placer.join()
            facts = {key: len(value) if isinstance(value, list) else value for key, value in reply.items() if key != "summary"}
            facts |= {"add": sum(each["count"] for each in reply["add"])} if "add" in reply else {}
            print(f"{route} ({name}): {seconds:.2f} s, slowest placement {1000 * max(waits, default=0):.0f} ms, {facts}")


def reads() -> None:
    """10,000 nodes and 150,000 workloads. Each kind of read is repeated during the longest writes."""
    fleet = json.dumps(cluster("c", 10_000, lambda _: [4] * 15))
    resized = json.dumps(cluster("c", 10_000, lambda _: [5] * 15))
    gang = {"cluster": "c", "workloads": [{"count": 100_000, "resources": {"cpu": 3, "memory": "8Gi"}}]}
    writes = {
        "a gang of 100,000": ("/v1/allocations", json.dumps(gang)),
        "a report that resizes every workload": ("/v1/usage-reports", resized),
    }
    for label, (route, body) in writes.items():
        for path in ("/v1/clusters/c/nodes/n7", "/metrics", "/healthz"):
            with server() as api:
                api.send("POST", "/v1/usage-reports", fleet)
                time.sleep(1)
                writer = threading.Thread(target=Api(api.port).send, args=("POST", route, body))
                started, times = time.perf_counter(), []
                writer.start()
                while writer.is_alive():
                    times.append(1000 * timed(lambda: api.send("GET", path))[0])
                seconds, times = time.perf_counter() - started, sorted(times)
                tail = f"p99 {times[len(times) * 99 // 100]:.1f} ms, slowest {times[-1]:.1f} ms"
                print(f"{len(times)} of {path} during {label} ({seconds:.2f} s): {tail}")


def replicas() -> None:
    """Four callers read pages of 1,000 workloads from one replica, and then from two. Each has one core, as if a machine."""
    url, (first, second, *_) = os.environ["DATABASE_URL"], sorted(os.sched_getaffinity(0))
    path, seconds = "/v1/clusters/read/workloads", 5

    def pages(replica: Api) -> int:
        own, end, count = Api(replica.port), time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            own.send("GET", path)
            count += 1
        return count

    with server(url, first) as one, server(url, second) as two, ThreadPoolExecutor(4) as callers:
        one.call("POST", "/v1/usage-reports", cluster("read", 10_000, lambda _: [4] * 15) | {"pool": "read"})
        assert one.call("GET", path) == two.call("GET", path)
        for _ in range(3):
            alone, both = (sum(callers.map(pages, targets)) / seconds for targets in ([one] * 4, [one, two] * 2))
            print(f"{alone:.0f} pages a second from one replica, and {both:.0f} from two: {both / alone:.2f} times as many")


def million() -> None:
    """The first report of 50,000 nodes with 20 workloads each. The figures are the server's, from /proc."""
    body = json.dumps(cluster("c", 50_000, lambda _: [4] * 20), separators=(",", ":"))
    with server() as api:
        seconds, _ = timed(lambda: api.send("POST", "/v1/usage-reports", body))
        with open(f"/proc/{api.process}/stat") as stat, open(f"/proc/{api.process}/status") as status:
            ticks = sum(map(int, stat.read().split()[13:15]))
            peak = int(re.findall(r"VmHWM:\s*(\d+)", status.read())[0]) / 1024
    cpu = ticks / os.sysconf("SC_CLK_TCK")
    print(f"{len(body) >> 20} MiB of JSON: {seconds:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MiB at the peak")


def ganeti_file(path: str, nodes: int, instances: int, template: str, seed: int, crowded: bool, mib: int = 65536) -> None:
    """In a crowded file, some secondaries are given more than they could take over."""
    rng, memory, disk, lines = random.Random(seed), [0] * nodes, [0] * nodes, []
    for index in range(instances):
        size, primary = rng.choice([2048, 4096, 8192]), index % nodes
        is_neighbour = crowded and primary % 5 == 0
        secondary = (primary + (1 if is_neighbour else rng.randrange(1, nodes))) % nodes
        memory[primary] += size
        for node in {primary, secondary} if template == "drbd" else ():
            disk[node] += 10240
        other = f"n{secondary}" if template == "drbd" else ""
        lines.append(f"i{index}|{size}|10240|1|running|Y|n{primary}|{other}|{template}||1|-|N")
    group = "00000000-0000-0000-0000-000000000001"
    hosts = [f"n{n}|{mib}|0|{mib - memory[n]}|2000000|{2000000 - disk[n]}|32|N|{group}|32||N|0|0|1.0" for n in range(nodes)]
    spec = "|128,1,1024,1,1,1|128,1,1024,1,1,1;32768,8,1048576,16,8,12|drbd,rbd|4.0|32.0"
    with open(path, "w") as file:
        file.write("\n\n".join([f"default|{group}|preferred||", "\n".join(hosts), "\n".join(lines), ""]) + f"\n{spec}\ndefault{spec}\n")


def ganeti() -> None:
    """Beside Debian's htools, on the same files. Each run of theirs is given PATIENCE seconds, by default 600."""
    patience = int(os.environ.get("PATIENCE", "600"))

    def theirs(result: Callable[[str], str], *command: str) -> str:
        try:
            seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, timeout=patience, check=True))
        except subprocess.TimeoutExpired:
            return f"none yet | over {patience}"
        return f"{result(done.stderr if command[0] == 'hbal' else done.stdout)} | {seconds:.2f}"

    def ours(*command: str) -> tuple[float, Json]:
        seconds, done = timed(lambda: subprocess.run([BINARY, *command, "-o", "json"], capture_output=True))
        return seconds, json.loads(done.stdout)

    def failures(tables: str) -> str:
        before, after = (len(re.findall(r"^ \* ", table, re.M)) for table in tables.split("Final cluster status"))
        assert before, "there is nothing to repair"
        return f"{after} of {before} failures left"

    print("| Nodes | Tool | Its result | Its seconds | Ours | Seconds |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/cluster.data"
        for nodes, seed in ((20, 1), (20, 2), (100, 3)):
            ganeti_file(path, nodes, 8 * nodes, "drbd", seed, crowded=True)
            seconds, repair = ours("repair", path)
            assert repair["redundantAfter"]
            # If one move fewer than ours leaves a failure, hbal needs at least as many.
            fewer = len(repair["moves"]) - 1
            result = theirs(lambda text: f"{failures(text)} after {fewer} moves", "hbal", "-t", path, "-l", str(fewer), "-p")
            print(f"| {nodes} | hbal | {result} | none after {fewer + 1} | {seconds:.2f} |")

            for each, mib in ((5, 65536), (15, 262144), (30, 262144)):
                ganeti_file(path, nodes, each * nodes, "drbd", seed, crowded=False, mib=mib)
                seconds, waves = ours("waves", path, "--use-reserve")
                assert not waves["blocked"]
                result = theirs(lambda text: f"{len(text.split())} waves", "hroller", "-t", path, "--no-headers", "--force")
                print(f"| {nodes} | hroller, {each} a node | {result} | {len(waves['waves'])} | {seconds:.3f} |")

            # hsqueeze keeps no room for a failover on shared storage.
            ganeti_file(path, nodes, 5 * nodes, "rbd", seed, crowded=False)
            (seconds, bare), (_, safe) = ours("consolidate", path, "--failure-domain", "none"), ours("consolidate", path)
            freed = re.compile(r"^n\d+$", re.M)
            result = theirs(lambda text: f"{len(freed.findall(text))} freed", "hsqueeze", "-t", path, "--no-headers")
            with open(path) as file:
                needed = -(-sum(int(line.split("|")[1]) for line in file if line.startswith("i")) // 65536)
            own = f"{len(bare['nodes'])} of at most {nodes - needed}; {len(safe['nodes'])} with N+1"
            print(f"| {nodes} | hsqueeze | {result} | {own} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    for part in (agents, line, remedies, reads, replicas, million, ganeti):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
