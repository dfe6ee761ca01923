apiVersion: v1
kind: Namespace
metadata:
  name: cellgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The gateway can read all that is in here, so keep nothing else in it.
apiVersion: v1
kind: Namespace
metadata:
  name: cellgate-sessions
  labels:
    pod-security.kubernetes.io/enforce: restricted
