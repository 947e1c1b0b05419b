# Coordinators keep no data. They are a StatefulSet because routers dial them by name.
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  clusterIP: None
  # A node becomes ready by meeting its peers, so they must find it before then.
  publishNotReadyAddresses: true
  selector: { app: sextant, role: coordinator }
  ports:
    - { name: peers, port: 7001 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  serviceName: coordinator
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app: sextant, role: coordinator }
  template:
    metadata:
      labels: { app: sextant, role: coordinator }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9470" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: sextant, role: coordinator }
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: sextant, role: coordinator }
      containers:
        - name: coordinator
          image: sextant
          args: [coordinator]
          env:
            - { name: SEXTANT_CONFIG, value: /etc/sextant/cluster.toml }
            - { name: SEXTANT_LOG_FORMAT, value: json }
            - name: SEXTANT_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: peers, containerPort: 7001 }
            - { name: metrics, containerPort: 9470 }
          startupProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sextant, readOnly: true }
      volumes:
        - name: config
          secret: { secretName: coordinator, defaultMode: 0440 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: sextant, role: coordinator }
