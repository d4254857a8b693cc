apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - job.yaml
  - podmonitor.yaml  # needs the Prometheus Operator

images:
  - name: turnwatch
    newName: example.org/turnwatch
    newTag: 0.1.0
  - name: agent
    newName: example.org/agent
    newTag: "1"

configMapGenerator:
  - name: turnwatch-policy
    files: [policy.toml]
    options:
      # One name, so that an edit reaches the pods that are running.
      disableNameSuffixHash: true
