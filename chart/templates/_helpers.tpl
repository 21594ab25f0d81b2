{{- define "plimsoll.name" -}}
{{- ternary .Release.Name (printf "%s-plimsoll" .Release.Name) (contains "plimsoll" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects without a namespace, which two releases of one name must not share. */}}
{{- define "plimsoll.globalName" -}}
{{ include "plimsoll.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* These three take (list $ COMPONENT). */}}
{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "plimsoll.metadata" -}}
{{- $ := first . -}}
name: {{ include "plimsoll.name" $ }}{{ if ne (last .) "server" }}-{{ last . }}{{ end }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "plimsoll.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end -}}

{{/* What all pods' specs share. A hard rule to spread them could strand one. */}}
{{- define "plimsoll.pod" -}}
{{- $ := first . -}}
{{- $own := get $.Values (ternary "extender" (last .) (eq (last .) "scheduler")) -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  {{- $selector := include "plimsoll.selector" . | fromYaml }}
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: { matchLabels: {{ toJson $selector }} }
  {{- end }}
{{- end -}}

{{- define "plimsoll.lockedDown" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}

{{- define "plimsoll.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "plimsoll.lockedDown" . }}
{{- end -}}

{{/* As JSON. They are remembered in the values, so that every template sees the same ones. */}}
{{- define "plimsoll.tokens" -}}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (printf "%s-tokens" (include "plimsoll.name" .))).data | default dict -}}
{{- range $name, $given := .Values.tokens -}}
{{- $_ := set $.Values.tokens $name ($given | default (get $stored $name | b64dec) | default (printf "plimsoll_%s" (randAlphaNum 48))) -}}
{{- end -}}
{{- toJson .Values.tokens -}}
{{- end -}}

{{- define "plimsoll.serverConfig" -}}
{{- $tokens := include "plimsoll.tokens" . | fromJson -}}
[[tokens]]
name = "admin"
sha256 = "{{ sha256sum $tokens.admin }}"
roles = ["admin"]

[[tokens]]
name = "metrics"
sha256 = "{{ sha256sum $tokens.metrics }}"
roles = ["viewer"]

[[tokens]]
name = "agent"
sha256 = "{{ sha256sum $tokens.agent }}"
roles = {{ ternary (list "executor" "controller" "viewer") (list "executor") .Values.extender.enabled | toJson }}
clusters = [{{ toJson .Values.cluster.name }}]

{{ .Values.server.config }}
{{- end -}}

{{/* The agent is the reporter or the extender. */}}
{{- define "plimsoll.agentArgs" -}}
- {{ printf "--cluster=%s" .Values.cluster.name | quote }}
- {{ printf "--pool=%s" .Values.cluster.pool | quote }}
- --heartbeat={{ .Values.cluster.heartbeatSeconds }}
- --stale-after={{ mul 3 .Values.cluster.heartbeatSeconds }}
- {{ printf "--failure-domain=%s" (ternary "topology.kubernetes.io/zone" .Values.cluster.failureDomain (eq .Values.cluster.failureDomain "zone")) | quote }}
{{- end -}}

{{- define "plimsoll.agentEnv" -}}
{{- if .Values.server.enabled -}}
- name: PLIMSOLL_SERVER
  value: http://{{ include "plimsoll.name" . }}.{{ .Release.Namespace }}.svc:8080
- name: PLIMSOLL_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ include "plimsoll.name" . }}-tokens, key: agent }
{{- else -}}
- name: PLIMSOLL_SERVER
  value: {{ required "without a server of its own, the chart needs external.url" .Values.external.url | quote }}
{{- with .Values.external.tokenSecret }}
- name: PLIMSOLL_TOKEN
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: token }
{{- end }}
{{- end -}}
{{- end -}}

{{- define "plimsoll.agentChecksum" -}}
checksum/token: {{ ternary (include "plimsoll.tokens" . | fromJson).agent "" .Values.server.enabled | printf "agent %s" | sha256sum }}
{{- end -}}

{{- define "plimsoll.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "plimsoll.name" . }}-scheduler
profiles:
  - schedulerName: {{ .Values.extender.schedulerName | quote }}
# With fewer, the planned node may not be among those offered.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:8888/scheduler
    filterVerb: filter
    preemptVerb: preempt
    nodeCacheCapable: true
    ignorable: {{ or .Values.extender.ignorable .Values.extender.audit }}
    httpTimeout: 10s
{{- end -}}
