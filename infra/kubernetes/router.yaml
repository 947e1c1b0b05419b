# Routers are alike and share one name, so scale them freely.
apiVersion: v1
kind: Service
metadata:
  name: router
spec:
  selector: { app: sextant, role: router }
  ports:
    - { name: https, port: 8000 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 2
  selector:
    matchLabels: { app: sextant, role: router }
  template:
    metadata:
      labels: { app: sextant, role: router }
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
            matchLabels: { app: sextant, role: router }
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: sextant, role: router }
      containers:
        - name: router
          image: sextant
          args: [router]
          env:
            - { name: SEXTANT_CONFIG, value: /etc/sextant/cluster.toml }
            - { name: SEXTANT_LOG_FORMAT, value: json }
            - { name: SEXTANT_NAME, value: router }
          ports:
            - { name: https, containerPort: 8000 }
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
          lifecycle:
            # The Service goes on sending new connections for a moment after a pod is told to stop.
            preStop: { sleep: { seconds: 5 } }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sextant, readOnly: true }
      volumes:
        - name: config
          secret: { secretName: router, defaultMode: 0440 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: router
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: sextant, role: router }
