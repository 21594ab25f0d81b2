{{- if not .Values.extender.enabled }}
{{- $self := list . "reporter" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "plimsoll.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  # A reporter sends differences from its own last report, so two must not run at once.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "plimsoll.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.selector" $self | nindent 8 }}
      annotations:
        {{- include "plimsoll.agentChecksum" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "plimsoll.name" . }}-agent
      {{- include "plimsoll.pod" $self | nindent 6 }}
      containers:
        - name: reporter
          {{- include "plimsoll.container" . | nindent 10 }}
          args:
            - kube-report
            {{- include "plimsoll.agentArgs" . | nindent 12 }}
          env:
            {{- include "plimsoll.agentEnv" . | nindent 12 }}
          resources: {{ toJson .Values.reporter.resources }}
{{- end }}
