# Prometheus alert rules. They expect the scrape job to be named "plimsoll". Every replica reports the same fleet,
# so rules about the fleet fold the replicas together.
groups:
  - name: plimsoll-fleet
    rules:
      - alert: PlimsollClusterWorkDown
        expr: max by (pool, cluster, verdict) (plimsoll_cluster_verdict{verdict="down"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }} is down: protected work is not running"
          description: GET /v1/clusters/{cluster}/redundancy names its owners, and what would help.
      - alert: PlimsollClusterNotRedundant
        expr: max by (pool, cluster, verdict) (plimsoll_cluster_verdict{verdict=~"at_risk|unknown"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The verdict of {{ $labels.cluster }} is {{ $labels.verdict }}"
          description: GET /v1/clusters/{cluster}/redundancy says why, and what would help.
      - alert: PlimsollClusterStale
        expr: max by (pool, cluster) (plimsoll_cluster_stale) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }} has stopped reporting, and takes no placements or claims"
          description: Check its executor.
      - alert: PlimsollNodesSilent
        expr: max by (pool, cluster) (plimsoll_cluster_silent_nodes) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} are in no recent report, and take nothing"
          description: Check their agents, and mark those that are down as offline.
      - alert: PlimsollClusterNearLoadLine
        expr: max by (pool, cluster, resource) (plimsoll_cluster_allocated / (plimsoll_cluster_load_line > 0)) > 0.9
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cluster }} is at {{ $value | humanizePercentage }} of its load line in {{ $labels.resource }}"
          description: POST /v1/forecasts says how many more workloads fit.
      - alert: PlimsollQueueNearLimit
        expr: max by (pool, queue, resource) (plimsoll_queue_allocated / (plimsoll_queue_max > 0)) > 0.95
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Queue {{ $labels.queue }} is at {{ $value | humanizePercentage }} of its limit in {{ $labels.resource }}"

  - name: plimsoll-service
    rules:
      - alert: PlimsollDown
        expr: absent(up{job="plimsoll"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers
      - alert: PlimsollDatabaseDown
        expr: plimsoll_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database, and answers 503"
      - alert: PlimsollPoolDown
        expr: plimsoll_pool_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} is damaged or overloaded on {{ $labels.instance }}"
          description: Read the replica's log, and run `plimsoll verify`.
      - alert: PlimsollStoreErrors
        expr: rate(plimsoll_store_errors_total[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The database keeps failing operations of {{ $labels.instance }}"
          description: Its disk may be full, or it may be read-only. The log has the cause.
      - alert: PlimsollServerErrors
        expr: |
          sum by (instance) (rate(plimsoll_http_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(plimsoll_http_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests"
      - alert: PlimsollSlowCommits
        expr: histogram_quantile(0.99, rate(plimsoll_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slowest commits of {{ $labels.instance }} take {{ $value | humanizeDuration }}"
      - alert: PlimsollRefusesConnections
        expr: increase(plimsoll_refused_connections_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is at its limit of open connections"
      - alert: PlimsollPanicked
        expr: increase(plimsoll_panics_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A request met a bug on {{ $labels.instance }}"
          description: It changed nothing. Please report the "panicked" line of the log.
      # Pools load before the first scrape, so there is no increase to see.
      - alert: PlimsollBrokenPromise
        expr: plimsoll_broken_promises_total > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} loaded failover plans that did not hold, and planned them afresh"
          description: Please report the log's line about it. A restart of the replica clears this alert.
      - alert: PlimsollSeriesDropped
        expr: plimsoll_dropped_series > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Some clusters or queues are left out of the metrics, and so of these alerts
