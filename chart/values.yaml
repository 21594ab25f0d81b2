image:
  # Build it from the project's Dockerfile, and push it where the cluster can pull it.
  repository: plimsoll
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# This cluster, as the server knows it. The failure domain and the time until it is stale count only when the server
# first hears of it; after that, use `plimsoll policy`.
cluster:
  name: kubernetes
  pool: default
  # node, zone, or any node label.
  failureDomain: node
  # Between full reports. The cluster is stale after three.
  heartbeatSeconds: 20

# Those left empty are generated, and kept through upgrades. Tools that render without a cluster, such as Argo CD,
# would generate them anew each time, so set them there.
tokens:
  admin: ""
  agent: ""
  metrics: ""

server:
  # Without it, the cluster is reported to `external`.
  enabled: true
  # More than one needs Postgres.
  replicas: 1
  postgres:
    # A Secret with the database's URL. Without one, the data is in SQLite on a volume.
    secret: ""
    key: url
  volume:
    size: 2Gi
    storageClass: ""
  # More of plimsoll.toml: tables, such as [history] or further [[tokens]].
  config: ""
  # Memory grows with the number of pods, so nothing here has a limit.
  resources:
    requests: { cpu: 50m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []

external:
  url: ""
  # A Secret whose key `token` has the role executor, and for the extender controller and viewer too.
  tokenSecret: ""

# It runs unless the extender does, which reports too.
reporter:
  resources:
    requests: { cpu: 25m, memory: 64Mi }
  nodeSelector: {}
  tolerations: []

# A second kube-scheduler with the extender beside it. Pods choose it by `schedulerName`.
extender:
  enabled: false
  # Refuse and steer nothing, and count what would have been refused.
  audit: false
  schedulerName: plimsoll
  replicas: 2
  # While the extender restarts, true lets the scheduler place pods by itself, refused ones too. False has them wait
  # for it or for the other replica. An audit always has true.
  ignorable: false
  # Besides kube-system and the release's own. Name the database's.
  exemptNamespaces: []
  # How many rolling updates may each borrow one pod's room from the reserve at a time.
  maxLoans: 3
  # For an autoscaler that reads CapacityBuffers.
  capacityBuffer:
    enabled: false
    version: v1beta1
  resources:
    requests: { cpu: 25m, memory: 64Mi }
  scheduler:
    repository: registry.k8s.io/kube-scheduler
    # The default is the cluster's own version.
    tag: ""
    # Merged over its KubeSchedulerConfiguration.
    config: {}
    resources:
      requests: { cpu: 25m, memory: 64Mi }
  nodeSelector: {}
  tolerations: []

monitoring:
  # PodMonitors and a PrometheusRule, for the Prometheus Operator.
  prometheus: false
  # A ConfigMap with the dashboard, for Grafana's sidecar.
  grafana: false
  # For the operator's selectors.
  labels: {}
