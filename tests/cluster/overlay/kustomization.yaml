apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../docker/kubernetes
  - templates.yaml
images:
  - {name: cellgate, newName: localhost/cellgate, newTag: test}
  - {name: cellgate-python3, newName: localhost/cellgate-python3, newTag: test}
configMapGenerator:
  - name: cellgate
    namespace: cellgate
    behavior: replace
    files: [cellgate.ini]
