# A Kubernetes dump of 5,000 nodes in three zones, about half full with 150,000 pods: one DaemonSet, and 5,000 owners of
# 29 replicas, of which nine in ten have a hard rule or a priority.
def zone: "topology.kubernetes.io/zone";
def host: "kubernetes.io/hostname";
def required($term): {requiredDuringSchedulingIgnoredDuringExecution: [$term]};
def term($owner; $key): {labelSelector: {matchLabels: {app: "app\($owner)"}}, topologyKey: $key};
def spread($owner; $key): {topologySpreadConstraints: [term($owner; $key) + {maxSkew: 1, nodeTaintsPolicy: "Honor"}]};

def pod($name; $app; $kind; $node; $millicores; $port):
  {kind: "Pod",
   metadata: {name: $name, namespace: "default", labels: {app: $app}, ownerReferences: [{kind: $kind, name: $app}]},
   spec: {nodeName: "node\($node)",
          tolerations: [{key: "node.kubernetes.io/unreachable", operator: "Exists", effect: "NoExecute", tolerationSeconds: 300}],
          containers: [{name: "main", ports: [{containerPort: 80, hostPort: $port}],
                        resources: {requests: {cpu: "\($millicores)m", memory: "\($millicores * 3)Mi"}}}]}};

def disk($name; $node):
  {kind: "PersistentVolumeClaim", metadata: {name: $name, namespace: "default"}, spec: {volumeName: $name}},
  {kind: "PersistentVolume", metadata: {name: $name},
   spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: "In", values: ["z\($node % 3)"]}]}]}}}};

def owner($id):
  ($id % 10) as $rule
  | (range(29) as $replica | (($id * 29 + $replica) % 4998) as $node | "app\($id)-\($replica)" as $name
     | (pod($name; "app\($id)"; if $rule == 6 then "StatefulSet" else "ReplicaSet" end; $node; 100 + ($id * 7 % 17) * 50;
            if $rule == 7 then 10000 + $id else 0 end)
        | .spec += [spread($id; zone), spread($id; zone), spread($id; host),
                    {affinity: {podAntiAffinity: required(term($id; host))}},
                    {affinity: {podAntiAffinity: required(term($id; host))}},
                    {affinity: {podAffinity: required(term($id + 4; zone))}},
                    {volumes: [{name: "data", persistentVolumeClaim: {claimName: $name}}]},
                    {}, {priority: 1000}, {}][$rule]),
       (select($rule == 6) | disk($name; $node))),
    (select($rule == 6)
     | {kind: "PodDisruptionBudget", metadata: {name: "app\($id)", namespace: "default"},
        spec: {maxUnavailable: 10, selector: {matchLabels: {app: "app\($id)"}}}});

(range(5000) as $node
 | {kind: "Node", metadata: {name: "node\($node)", labels: {(host): "node\($node)", (zone): "z\($node % 3)"}},
    status: {allocatable: {cpu: "32", memory: "128Gi", pods: "110"}}},
   pod("agent-\($node)"; "agent"; "DaemonSet"; $node; 100; 9100)),
owner(range(5000))
