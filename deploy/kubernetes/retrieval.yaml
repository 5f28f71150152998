apiVersion: apps/v1
kind: StatefulSet
metadata: {name: retrieval}
spec:
  serviceName: retrieval
  replicas: 1  # It owns the library. While it is away, images are denoised without references.
  selector: {matchLabels: {app: retrieval}}
  template:
    metadata: {labels: {app: retrieval}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: retrieval
          image: cstd-retrieval
          ports: [{name: http, containerPort: 8001}]
          env: [{name: CSTD_API_KEY, valueFrom: {secretKeyRef: {name: cstd, key: CSTD_API_KEY}}}]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          startupProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 3, failureThreshold: 200}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          volumeMounts: [{name: library, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: library}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: retrieval}
spec:
  selector: {app: retrieval}
  ports: [{name: http, port: 8001, targetPort: http}]
