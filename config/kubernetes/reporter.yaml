# Runs `plimsoll kube-report` in a cluster. Set the image, the server's address and the cluster's name below.
apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-reporter
  namespace: plimsoll
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-reporter
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumeclaims, persistentvolumes, namespaces]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-reporter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: plimsoll-reporter
subjects:
  - kind: ServiceAccount
    name: plimsoll-reporter
    namespace: plimsoll
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll-reporter
  namespace: plimsoll
spec:
  replicas: 1
  # A reporter sends differences from its own last report, so two must not run at once.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll-reporter
  template:
    metadata:
      labels:
        app.kubernetes.io/name: plimsoll-reporter
    spec:
      serviceAccountName: plimsoll-reporter
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: reporter
          image: plimsoll
          imagePullPolicy: IfNotPresent
          args:
            - kube-report
            - --cluster=prod
            - --failure-domain=topology.kubernetes.io/zone
          env:
            - name: PLIMSOLL_SERVER
              value: http://plimsoll.plimsoll.svc:8080
            - name: PLIMSOLL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: plimsoll-reporter
                  key: token
                  optional: true
          # Memory grows with the number of pods, so there is no limit.
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
