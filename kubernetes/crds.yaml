apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxpolicies.agentbox.org
spec:
  group: agentbox.org
  scope: Namespaced
  names: {kind: SandboxPolicy, plural: sandboxpolicies, singular: sandboxpolicy, categories: [agentbox]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Accepted, type: string, jsonPath: '.status.conditions[0].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[0].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The rules of the pods in this namespace whose annotation agentbox.policy names it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [network]
              properties:
                network:
                  description: The network section of a policy file.
                  type: object
                  properties:
                    presets: {type: array, items: {type: string}}
                    allow: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                    deny: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                    inbound: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                    mode: {type: string, enum: [enforce, audit]}
                public:
                  type: object
                  properties:
                    everything:
                      description: Allows every public name and address too.
                      type: boolean
                    only:
                      description: Those of the allow rules that are to open no private address.
                      type: array
                      items: {type: string}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                accepted:
                  description: The last valid spec, which stays in force while the present one is not.
                  type: object
                  required: [generation, spec]
                  properties:
                    generation: {type: integer, format: int64}
                    spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxceilings.agentbox.org
spec:
  group: agentbox.org
  scope: Cluster
  names: {kind: SandboxCeiling, plural: sandboxceilings, singular: sandboxceiling, categories: [agentbox]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Accepted, type: string, jsonPath: '.status.conditions[0].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[0].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The most that any pod's policy can allow.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name == 'cluster'
              message: a cluster has one ceiling, and its name must be "cluster"
          properties:
            spec:
              type: object
              required: [network]
              properties:
                network:
                  description: The network section of a policy file.
                  type: object
                  properties:
                    presets: {type: array, items: {type: string}}
                    allow: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                    deny: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
                    inbound: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                accepted:
                  description: The last valid spec, which stays in force while the present one is not.
                  type: object
                  required: [generation, spec]
                  properties:
                    generation: {type: integer, format: int64}
                    spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
