apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agentbox-tenants
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentbox-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: agentbox-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agentbox-serve}
    spec:
      serviceAccountName: agentbox-serve
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: agentbox-serve}
      containers:
        - name: serve
          image: agentbox
          imagePullPolicy: IfNotPresent
          command:
            - agentboxctl
            - serve
            - --kubernetes
            - --grpc=0.0.0.0:50051
            - --rest=0.0.0.0:8080
            - --settings=/etc/agentbox-serve/serve.yaml
            - --policy=/etc/agentbox-serve/policy.yaml
            - --claim=agentbox-tenants
            - --storage=/mnt/tenants
          env:
            - {name: HOME, value: /tmp}
            - name: SANDBOX_IMAGE
              valueFrom:
                secretKeyRef: {name: agentbox-serve, key: image}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: rest, containerPort: 8080}
          # Not /health: sessions work while the database is down.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/agentbox-serve, readOnly: true}
            - {name: tenants, mountPath: /mnt/tenants}
            - {name: home, mountPath: /tmp}
      volumes:
        - name: settings
          secret: {secretName: agentbox-serve}
        - name: tenants
          persistentVolumeClaim: {claimName: agentbox-tenants}
        - name: home
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: agentbox-serve
spec:
  selector: {app.kubernetes.io/name: agentbox-serve}
  ports:
    - {name: grpc, port: 50051}
    - {name: rest, port: 8080}
