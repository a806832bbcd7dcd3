apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: agentbox}
handler: agentbox
scheduling:
  nodeSelector:
    agentbox.org/ready: "true"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agentbox-node, namespace: agentbox-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agentbox-node}
  # The new pod starts beside the old one, and takes over when it is ready to.
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agentbox-node}
    spec:
      serviceAccountName: agentbox-node
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      hostPID: true
      hostNetwork: true
      # Pods' allowed lookups go to this container's resolver.
      dnsPolicy: ClusterFirstWithHostNet
      initContainers:
        - name: prepare
          image: agentbox
          command: [agentboxctl, kubernetes, prepare]
          securityContext: {privileged: true}
      containers:
        - name: agentbox
          image: agentbox
          command: [agentboxctl, kubernetes, node]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          # Only a privileged container is in the node's cgroup namespace. agentboxd drops the
          # capabilities that it does not need.
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          # Patient, since a restart would stop the daemon, and the API server may be away for long.
          startupProbe:
            exec:
              command: [agentboxctl, kubernetes, ready]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 1000000
          volumeMounts:
            - {name: run, mountPath: /run/agentboxd}
            - {name: state, mountPath: /var/lib/agentbox}
            - {name: config, mountPath: /etc/agentbox}
            - {name: log, mountPath: /var/log/agentbox}
            - {name: bpf, mountPath: /sys/fs/bpf}
            - {name: cgroup, mountPath: /sys/fs/cgroup}
      volumes:
        - {name: run, hostPath: {path: /run/agentboxd, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/agentbox, type: DirectoryOrCreate}}
        - {name: config, hostPath: {path: /var/lib/agentbox/etc, type: DirectoryOrCreate}}
        - {name: log, hostPath: {path: /var/log/agentbox, type: DirectoryOrCreate}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: agentbox-controller, namespace: agentbox-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agentbox-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agentbox-controller}
    spec:
      serviceAccountName: agentbox-controller
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: controller
          image: agentbox
          command: [agentboxctl, kubernetes, controller]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
