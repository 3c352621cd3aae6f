# Untried: this has not been applied to a cluster. Build the image from the Dockerfile,
# push it where the cluster can pull it, and put its name below.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: ebb
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2]
  supportedModelFormats:
    - name: onnx
      version: "1"
      autoSelect: true
      priority: 2 # the Triton runtime that comes with KServe has 1
  containers:
    - name: kserve-container
      image: ebb:latest
      # With no --budget, ebb takes the container's memory limit less its own overhead.
      # With a modelcar, KServe sets MODEL_INIT_MODE=async, and ebb waits for /mnt/models to appear.
      args: [serve, "{{.Name}}=/mnt/models", "--addr=:8080", --json]
      resources:
        requests: {cpu: "2", memory: 320Mi}
        limits: {cpu: "2", memory: 320Mi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
