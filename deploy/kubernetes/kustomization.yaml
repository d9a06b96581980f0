apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: oarlock
resources:
  - ray-cluster.yaml
  - server.yaml
  - network-policy.yaml
# Name the images that you pushed. Build both from one commit.
images:
  - {name: oarlock-cpu, newName: registry.example.com/oarlock, newTag: cpu}
  - {name: oarlock-cuda, newName: registry.example.com/oarlock, newTag: cuda}
