# kubectl apply -k kubernetes/
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - rbac.yaml
  - admission.yaml
  - workloads.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: agentbox
# Where you pushed the image that the Dockerfile here builds.
images:
  - name: agentbox
    newName: agentbox
    newTag: 0.1.0
