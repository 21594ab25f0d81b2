// Usage reports of clusters in the states that the dashboard must tell apart.

export const workload = (name, cpu, extras) => ({ name, resources: { cpu }, ...extras });
export const node = (name, workloads, extras) => ({ name, capacity: { cpu: 8 }, workloads, ...extras });

export const healthy = { clusterId: "healthy", nodes: [node("a", [workload("web", 2)]), node("b", [])] };

export const degraded = {
  clusterId: "degraded",
  nodes: [
    node("a", [workload("big", 7)]),
    node("b", [workload("pinned", 3, { nodeSelector: { disk: "ssd" } })], { labels: { disk: "ssd" } }),
    node("c", [workload("orphan", 1)], { state: "offline" }),
    node("d", [], { state: "cordoned" }),
  ],
};

export const stale = { ...healthy, clusterId: "stale", policy: { staleAfterSeconds: 1 } };
export const unchecked = { ...healthy, clusterId: "unchecked", policy: { failureDomain: "none" } };
export const unlabelled = {
  clusterId: "unlabelled",
  policy: { failureDomain: "rack" },
  nodes: healthy.nodes.map((each, index) => (index ? each : { ...each, labels: { rack: "r1" } })),
};
export const untracked = { clusterId: "untracked", nodes: [node("a"), node("b")] };
export const totalsOnly = {
  clusterId: "totals-only",
  clusterCapacity: { cpu: 64 },
  clusterAvailableCapacity: { cpu: 60 },
};

export const withLostWork = {
  clusterId: "with-lost-work",
  nodes: [...healthy.nodes, node("c", [workload("job", 1, { recovery: "none" })], { state: "offline" })],
};

/** Racks of 40 nodes, unevenly loaded. */
export function large(nodeCount, workloadsPerNode, failureDomain = "rack") {
  const nodes = Array.from({ length: nodeCount }, (_, index) => ({
    name: `node-${index}`,
    labels: { rack: `r${Math.floor(index / 40)}` },
    capacity: { cpu: 64, memory: "256Gi" },
    workloads: Array.from({ length: workloadsPerNode }, (_, slot) => ({
      name: `job-${index}-${slot}`,
      resources: { cpu: (10 + ((index * 7) % 37)) / workloadsPerNode, memory: "4Gi" },
    })),
  }));
  return { clusterId: "large", policy: { failureDomain }, nodes };
}
