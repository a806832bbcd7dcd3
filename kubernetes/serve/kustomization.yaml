# The execution service. docs/serve-kubernetes.md has the Secret that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agentbox-serve
resources: [access.yaml, service.yaml]
# Where you pushed agentbox's image.
images:
  - name: agentbox
    newName: agentbox
    newTag: 0.1.0
