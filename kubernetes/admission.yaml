# In a namespace with the label agentbox.org/required=true, every pod is confined.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: agentbox-required}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: object.spec.?runtimeClassName.orValue('') == 'agentbox'
      message: "pods in this namespace must be confined: set runtimeClassName: agentbox"
      reason: Forbidden
    # kubelet makes these calls from the node, outside the sandbox.
    - expression: >-
        (dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))).all(it,
          [it.?livenessProbe, it.?readinessProbe, it.?startupProbe, it.?lifecycle.?postStart, it.?lifecycle.?preStop]
            .all(call, call.?httpGet.?host.orValue('') == '' && call.?tcpSocket.?host.orValue('') == ''))
      message: "a probe or a hook may call only its own pod: remove its host"
      reason: Forbidden
    - expression: >-
        namespaceObject.metadata.labels.exists(key,
          key == 'pod-security.kubernetes.io/enforce' &&
          namespaceObject.metadata.labels[key] in ['baseline', 'restricted'])
      message: >-
        a privileged pod could leave its sandbox: give this namespace the label
        pod-security.kubernetes.io/enforce=baseline, or restricted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: agentbox-required}
spec:
  policyName: agentbox-required
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        agentbox.org/required: "true"
---
# RBAC cannot say "one label of its own node".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: agentbox-own-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:agentbox-system:agentbox-node'
  variables:
    - {name: new, expression: "object.metadata.?labels.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?labels.orValue({})"}
  validations:
    - expression: >-
        object.metadata.name in
          request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: agentbox's agent may change only the node that it runs on
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.old.all(key, key in variables.new) &&
        variables.new.all(key, key == 'agentbox.org/ready' ||
          key in variables.old && variables.old[key] == variables.new[key])
      message: agentbox's agent may change only the label agentbox.org/ready
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: agentbox-own-node}
spec:
  policyName: agentbox-own-node
  validationActions: [Deny]
