apiVersion: v1
kind: ServiceAccount
metadata: {name: cellgate, namespace: cellgate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cellgate, namespace: cellgate-sessions}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, list, update, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cellgate]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cellgate, namespace: cellgate-sessions}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cellgate}
subjects:
  - {kind: ServiceAccount, name: cellgate, namespace: cellgate}
---
# Not even the gateway's own credentials can run a pod outside gVisor.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: cellgate-sessions}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - expression: object.spec.?runtimeClassName.orValue('') == 'gvisor'
      message: a session's pod must run under gVisor
    - expression: "!object.spec.?automountServiceAccountToken.orValue(true)"
      message: a session's pod must have no service account token
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: cellgate-sessions}
spec:
  policyName: cellgate-sessions
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: cellgate-sessions}
