apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sextant
resources:
  - storage.yaml
  - coordinator.yaml
  - router.yaml
images:
  # Push the image to a registry of your own, and name it here.
  - name: sextant
    newName: registry.example.com/sextant
    newTag: 0.1.0
