# The node has this image until a test takes it away. Nothing listens at the registry's port, on the
# node's own loopback.
apiVersion: v1
kind: PodTemplate
metadata: {name: unpullable, namespace: cellgate-sessions}
template:
  spec:
    initContainers:
      - {name: install, image: cellgate, command: [/usr/libexec/cellgate-pod, install]}
    containers:
      - name: session
        image: 127.0.0.1:9/missing:test
        resources:
          requests: {cpu: 10m}
