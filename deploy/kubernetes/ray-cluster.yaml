# KubeRay's own probes ask Ray's dashboard, which the images do not have, so each container names its own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: oarlock-ray
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      include-dashboard: "false"
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: oarlock}
      spec:
        automountServiceAccountToken: false
        securityContext: &pod-security
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: oarlock-cpu
            env: &ray-settings
              - {name: RAY_worker_niceness, value: "0"}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: oarlock, key: ray-token}
            ports:
              - {name: gcs-server, containerPort: 6379}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {memory: 4Gi}
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            readinessProbe:
              tcpSocket: {port: 6379}
            livenessProbe:
              tcpSocket: {port: 6379}
              initialDelaySeconds: 60
              failureThreshold: 6
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      rayStartParams:
        node-manager-port: "6380"
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: oarlock}
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: oarlock-cuda
              env: *ray-settings
              # Give a pod all of its node's GPUs: only workers of one pod exchange gradients through shared memory.
              resources:
                requests: {cpu: "8", memory: 32Gi}
                limits: {memory: 32Gi, nvidia.com/gpu: 2}
              securityContext: *container-security
              readinessProbe:
                tcpSocket: {port: 6380}
              livenessProbe:
                tcpSocket: {port: 6380}
                initialDelaySeconds: 60
                failureThreshold: 6
