# The replicas and their sandboxes share a namespace, since both mount the tenants' claim.
apiVersion: v1
kind: Namespace
metadata:
  name: agentbox-serve
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agentbox-serve
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: agentbox-serve
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  # A WebSocket starts as a GET, and newer API servers ask for both.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Denials, and why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [agentbox.org]
    resources: [sandboxpolicies]
    verbs: [create, delete, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: agentbox-serve
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agentbox-serve}
subjects:
  - {kind: ServiceAccount, name: agentbox-serve}
