apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-from-denoising}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [retrieval, redis]}]
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: denoising}}}]
