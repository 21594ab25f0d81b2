# Prometheus alert rules for `plimsoll kube-extender`. A standby replica's gauges are zero.
groups:
  - name: plimsoll-extender
    rules:
      - alert: PlimsollRefusesPods
        expr: plimsoll_extender_refused_pods > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} pods wait, because they would cost the cluster its redundancy"
          description: Their events say why. Add nodes, or free some room.
      - alert: PlimsollExtenderBypassed
        expr: increase(plimsoll_extender_bypasses_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The scheduler bound pods without the extender, perhaps in the reserve
          description: The extender's log names them.
      - alert: PlimsollExtenderWithoutServer
        expr: plimsoll_extender_server_up == 0 and plimsoll_extender_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} decides from its last plan, and checks no quotas"
          description: Its log has the cause.
      - alert: PlimsollRolloutHoldsReserve
        expr: plimsoll_extender_loans > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A rolling update has not given back what it borrowed from the reserve
          description: Look for a Deployment whose new pods do not become ready.
