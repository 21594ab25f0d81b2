{{- $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.prometheus }}
{{- $groups := list }}
{{- if .Values.server.enabled }}
{{- $groups = (.Files.Get "files/alerts.yml" | fromYaml).groups }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (include "plimsoll.metadata" (list . "server") | fromYaml) (dict "labels" $labels) | toJson }}
spec:
  # The rules expect the job to be "plimsoll".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "plimsoll.selector" (list . "server") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: { name: {{ include "plimsoll.name" . }}-tokens, key: metrics }
{{- end }}
{{- if .Values.extender.enabled }}
{{- $groups = concat $groups (.Files.Get "files/extender-alerts.yml" | fromYaml).groups }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (include "plimsoll.metadata" (list . "scheduler") | fromYaml) (dict "labels" $labels) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.selector" (list . "scheduler") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- with $groups }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ merge (include "plimsoll.metadata" (list $ "alerts") | fromYaml) (dict "labels" $labels) | toJson }}
spec:
  groups:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "plimsoll.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  plimsoll.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
