# Each of the six pods holds a replica of every partition, so any placement with two in each zone
# survives the loss of one. Do not scale this set: the nodes are fixed by the configuration.
apiVersion: v1
kind: Service
metadata:
  name: storage
spec:
  clusterIP: None
  # A node becomes ready by meeting its peers, so they must find it before then.
  publishNotReadyAddresses: true
  selector: { app: sextant, role: storage }
  ports:
    - { name: peers, port: 7000 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: storage
spec:
  serviceName: storage
  replicas: 6
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app: sextant, role: storage }
  template:
    metadata:
      labels: { app: sextant, role: storage }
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
          minDomains: 3
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: { app: sextant, role: storage }
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: sextant, role: storage }
      containers:
        - name: storage
          image: sextant
          args: [storage]
          env:
            - { name: SEXTANT_CONFIG, value: /etc/sextant/cluster.toml }
            - { name: SEXTANT_LOG_FORMAT, value: json }
            - name: SEXTANT_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: peers, containerPort: 7000 }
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
            requests: { cpu: "1", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sextant, readOnly: true }
            - { name: data, mountPath: /var/lib/sextant }
      volumes:
        - name: config
          secret: { secretName: storage, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: storage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: sextant, role: storage }
