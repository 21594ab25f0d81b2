{{- if .Values.server.enabled }}
{{- $name := include "plimsoll.name" . }}
{{- $self := list . "server" }}
{{- $postgres := .Values.server.postgres }}
{{- if and (gt (int .Values.server.replicas) 1) (not $postgres.secret) }}
{{- fail "SQLite serves one replica; for more, name a Secret with a Postgres URL in server.postgres.secret" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "plimsoll.metadata" (list . "tokens") | nindent 2 }}
data:
  {{- range $key, $token := include "plimsoll.tokens" . | fromJson }}
  {{ $key }}: {{ b64enc $token }}
  {{- end }}
  plimsoll.toml: {{ include "plimsoll.serverConfig" . | b64enc }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "plimsoll.selector" $self | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.server.replicas }}
  strategy:
    type: {{ if $postgres.secret }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.selector" $self | nindent 8 }}
      annotations:
        checksum/config: {{ include "plimsoll.serverConfig" . | sha256sum }}
        {{- if not $postgres.secret }}
        # Its volume may tie it to a node or a zone. Nothing in the cluster waits for the server.
        plimsoll.io/min-available: "0"
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "plimsoll.pod" $self | nindent 6 }}
      containers:
        - name: server
          {{- include "plimsoll.container" . | nindent 10 }}
          args:
            - serve
            - --listen=0.0.0.0:8080
            - --config=/etc/plimsoll/plimsoll.toml
            - --data-dir=/var/lib/plimsoll
          {{- if $postgres.secret }}
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote $postgres.secret }}, key: {{ quote $postgres.key }} }
          {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.server.resources }}
          volumeMounts:
            - { name: config, mountPath: /etc/plimsoll, readOnly: true }
            - { name: data, mountPath: /var/lib/plimsoll }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          secret:
            secretName: {{ $name }}-tokens
            items: [{ key: plimsoll.toml, path: plimsoll.toml }]
        - name: data
          {{- if $postgres.secret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ $name }} }
          {{- end }}
        - { name: tmp, emptyDir: {} }
{{- if not $postgres.secret }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.server.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.server.volume.size }} }
{{- else if gt (int .Values.server.replicas) 1 }}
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
{{- end }}
