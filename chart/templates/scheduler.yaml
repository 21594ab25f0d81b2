{{- if .Values.extender.enabled }}
{{- $name := include "plimsoll.name" . }}
{{- $self := list . "scheduler" }}
{{- $extender := .Values.extender }}
{{- $tag := $extender.scheduler.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) }}
{{- $config := mergeOverwrite (include "plimsoll.schedulerConfig" . | fromYaml) $extender.scheduler.config | toYaml }}
{{- $exempt := concat (without (list .Release.Namespace) "default") $extender.exemptNamespaces (list "kube-system") }}
{{- if eq $extender.schedulerName "default-scheduler" }}
{{- fail "extender.schedulerName must not be default-scheduler: two schedulers would place the same pods" }}
{{- end }}
{{- if and $extender.audit $extender.capacityBuffer.enabled }}
{{- fail "an audit changes nothing, so extender.audit and extender.capacityBuffer.enabled exclude each other" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $extender.replicas }}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.selector" $self | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config }}
        {{- include "plimsoll.agentChecksum" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-agent
      {{- include "plimsoll.pod" $self | nindent 6 }}
      # As a sidecar, the extender listens before the scheduler starts, and until it has stopped.
      initContainers:
        - name: extender
          restartPolicy: Always
          {{- include "plimsoll.container" . | nindent 10 }}
          args:
            - kube-extender
            {{- include "plimsoll.agentArgs" . | nindent 12 }}
            - --listen=127.0.0.1:8888
            - --metrics-listen=0.0.0.0:8889
            - --scheduler-name={{ $extender.schedulerName }}
            - --scheduler-host=$(POD_NAME)
            - --lease={{ .Release.Namespace }}/{{ $name }}-scheduler
            - --exempt-namespace={{ join "," $exempt }}
            - --max-loans={{ $extender.maxLoans }}
            - --plan-file=/var/lib/plimsoll/plan.json
            {{- if $extender.audit }}
            - --audit
            {{- end }}
            {{- if $extender.capacityBuffer.enabled }}
            - --capacity-buffer={{ .Release.Namespace }}/{{ $name }}-reserve
            - --capacity-buffer-version={{ $extender.capacityBuffer.version }}
            {{- end }}
          env:
            {{- include "plimsoll.agentEnv" . | nindent 12 }}
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: metrics, containerPort: 8889 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          resources: {{ toJson $extender.resources }}
          volumeMounts:
            - { name: plan, mountPath: /var/lib/plimsoll }
      containers:
        - name: scheduler
          image: "{{ $extender.scheduler.repository }}:{{ $tag }}"
          {{- include "plimsoll.lockedDown" . | nindent 10 }}
          command:
            - kube-scheduler
            - --config=/etc/scheduler/config.yaml
            - --secure-port=0
            {{- /* A release that has locked this gate would refuse to start, so it is set only where it is known. */}}
            {{- if regexMatch "^v1\\.3[0-4]\\." $tag }}
            - --feature-gates=ContextualLogging=false
            {{- end }}
          # Filtering every node for every pod makes much garbage, of which a logger for each node is a good part.
          env:
            - { name: GOGC, value: "200" }
          # This is the extender's port. A scheduler without its extender must give the lease to the other replica.
          livenessProbe:
            httpGet: { path: /healthz, port: 8889 }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $extender.scheduler.resources }}
          volumeMounts:
            - { name: config, mountPath: /etc/scheduler, readOnly: true }
      volumes:
        - { name: config, configMap: { name: {{ $name }}-scheduler } }
        - { name: plan, emptyDir: {} }
{{- if gt (int $extender.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "plimsoll.selector" $self | nindent 6 }}
{{- end }}
{{- if $extender.capacityBuffer.enabled }}
---
# One chunk of the reserve. The extender sets its size. No pod is ever made from it.
apiVersion: v1
kind: PodTemplate
metadata:
  {{- include "plimsoll.metadata" (list . "reserve") | nindent 2 }}
template:
  spec:
    containers:
      - { name: chunk, image: registry.k8s.io/pause:3.10 }
{{- end }}
{{- end }}
