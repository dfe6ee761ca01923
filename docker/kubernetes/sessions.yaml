# One for each image. The gateway adds the limits, the workspace and the confinement.
apiVersion: v1
kind: PodTemplate
metadata: {name: python3, namespace: cellgate-sessions}
template:
  metadata:
    annotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  spec:
    initContainers:
      - name: install
        image: cellgate
        command: [/usr/libexec/cellgate-pod, install]
    containers:
      - name: session
        image: cellgate-python3
        # What the scheduler sets aside. Without these it sets aside the whole of the limits.
        resources:
          requests: {cpu: 50m, memory: 320Mi}
---
# Sessions reach the network only through the gateway's proxy, over the stream.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cellgate-sessions, namespace: cellgate-sessions}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7471}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: cellgate}
          podSelector:
            matchLabels: {app.kubernetes.io/name: cellgate}
