{{- $name := include "plimsoll.name" . }}
{{- $roles := dict "watch" (include "plimsoll.globalName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "plimsoll.metadata" (list . "agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $roles.watch }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumeclaims, persistentvolumes, namespaces]
    verbs: [list, watch]
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch] }
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch] }
  - { apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch] }
{{- if .Values.extender.enabled }}
{{- /* The scheduler's own roles. They let the extender wake pods too. */}}
{{- $_ := set $roles "schedule" "system:kube-scheduler" }}
{{- $_ := set $roles "bind-volumes" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "plimsoll.metadata" (list . "agent") | nindent 2 }}
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}-scheduler], verbs: [get, update] }
  {{- if .Values.extender.capacityBuffer.enabled }}
  - { apiGroups: [""], resources: [podtemplates], resourceNames: [{{ $name }}-reserve], verbs: [patch] }
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    resourceNames: [{{ $name }}-reserve]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "plimsoll.metadata" (list . "agent") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-agent }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-agent, namespace: {{ quote .Release.Namespace }} }
{{- end }}
{{- range $purpose, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "plimsoll.globalName" $ }}.{{ $purpose }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-agent, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
