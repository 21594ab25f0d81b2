apiVersion: v2
name: plimsoll
description: Keeps a failover reserve in a Kubernetes cluster, and steers recovery into it
type: application
version: 0.1.0
appVersion: 0.1.0
# The extender is a native sidecar.
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, capacity, failover]
