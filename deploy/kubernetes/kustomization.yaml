apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cstd
resources: [denoising.yaml, retrieval.yaml, redis.yaml, network.yaml]
# Build these from deploy/Dockerfile, push them, and name your registry here.
images:
  - {name: cstd-denoising, newName: registry.example/cstd-denoising, newTag: 0.4.0}
  - {name: cstd-retrieval, newName: registry.example/cstd-retrieval, newTag: 0.4.0}
