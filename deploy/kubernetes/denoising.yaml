apiVersion: apps/v1
kind: Deployment
metadata: {name: denoising}
spec:
  selector: {matchLabels: {app: denoising}}
  # A surge would wait for a GPU that a small cluster does not have spare.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  template:
    metadata: {labels: {app: denoising}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 600  # A long series in flight is finished.
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: denoising
          image: cstd-denoising
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{secretRef: {name: cstd}}]
          env:
            - {name: CSTD_DEVICE, value: cuda}  # Fails at start, where `auto` would take the CPU.
            - {name: CSTD_RETRIEVAL_URL, value: "http://retrieval:8001"}
            - {name: CSTD_REDIS_URL, value: "redis://redis:6379"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          startupProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 3, failureThreshold: 100}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          # Requests still arrive until every node has learnt that this replica is going.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          volumeMounts:
            - {name: pretrained, mountPath: /data}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: pretrained, emptyDir: {}}
        - {name: uploads, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: denoising}
spec:
  selector: {app: denoising}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: denoising}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: denoising}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # A replica that keeps its GPU fed uses about one of its two cores.
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 40}}
    # This one needs a custom metrics adapter. Without it the autoscaler only scales up.
    - type: Pods
      pods: {metric: {name: cstd_queue_depth}, target: {type: AverageValue, averageValue: "2"}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: denoising}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: denoising}}
