# docs/kubernetes.md says what to set before `kubectl apply -k`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - access.yaml
  - gateway.yaml
  - sessions.yaml
configMapGenerator:
  - name: cellgate
    namespace: cellgate
    files: [cellgate.ini]
