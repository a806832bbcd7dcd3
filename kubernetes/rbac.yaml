apiVersion: v1
kind: Namespace
metadata:
  name: agentbox-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agentbox-node, namespace: agentbox-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agentbox-node}
rules:
  - {apiGroups: [agentbox.org], resources: [sandboxpolicies, sandboxceilings], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # admission.yaml holds this to one label of the agent's own node.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agentbox-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agentbox-node}
subjects:
  - {kind: ServiceAccount, name: agentbox-node, namespace: agentbox-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agentbox-controller, namespace: agentbox-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agentbox-controller}
rules:
  - {apiGroups: [agentbox.org], resources: [sandboxpolicies, sandboxceilings], verbs: [list, watch]}
  - apiGroups: [agentbox.org]
    resources: [sandboxpolicies/status, sandboxceilings/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agentbox-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agentbox-controller}
subjects:
  - {kind: ServiceAccount, name: agentbox-controller, namespace: agentbox-system}
---
# A namespace's admins write its policies. Its editors, who may be agents, can only read them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: agentbox-admin
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [agentbox.org]
    resources: [sandboxpolicies]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: agentbox-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [agentbox.org], resources: [sandboxpolicies], verbs: [get, list, watch]}
