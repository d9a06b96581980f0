apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock
spec:
  # One server uses a job store at a time.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: oarlock}
  template:
    metadata:
      labels: {app.kubernetes.io/name: oarlock, app.kubernetes.io/part-of: oarlock}
    spec:
      automountServiceAccountToken: false
      # Otherwise the service below would fill the environment with names that begin with OARLOCK_.
      enableServiceLinks: false
      # Kubernetes' own first process then reaps what Ray leaves.
      shareProcessNamespace: true
      # Running jobs take a checkpoint first.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: oarlock-cpu
          # The server must be a node of the cluster. This node offers nothing, so no job runs beside the secrets.
          command:
            - bash
            - -ec
            - |
              env -u OARLOCK_TOKEN ray start --address "$HEAD" --num-cpus 0 --num-gpus 0 --object-store-memory 500000000
              exec oarlock serve --ray "$HEAD" $WORKERS --state /var/lib/oarlock/state --listen 0.0.0.0:7270 \
                --tls-cert /etc/oarlock/tls.crt --tls-key /etc/oarlock/tls.key
          env:
            - {name: HEAD, value: "oarlock-ray-head-svc:6379"}
            # --max-workers is the GPUs of all the worker pods. Jobs then wait for a pod that is down, and are not refused.
            - {name: WORKERS, value: --device gpu --max-workers 4}
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: oarlock, key: ray-token}
            - name: OARLOCK_TOKEN
              valueFrom:
                secretKeyRef: {name: oarlock, key: token}
          ports:
            - {name: grpc, containerPort: 7270}
            - {name: dashboard, containerPort: 7271}
          volumeMounts:
            - {name: state, mountPath: /var/lib/oarlock}
            - {name: tls, mountPath: /etc/oarlock, readOnly: true}
            - {name: object-store, mountPath: /dev/shm}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Kubernetes' gRPC probes do not speak TLS.
          startupProbe:
            exec: &probe
              command: [oarlock-probe, --tls, /etc/oarlock/tls.crt, --name, oarlock.oarlock.svc]
            timeoutSeconds: 15
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec: *probe
            timeoutSeconds: 15
          livenessProbe:
            exec: *probe
            timeoutSeconds: 15
            periodSeconds: 30
            failureThreshold: 4
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: oarlock-state}
        - name: tls
          secret: {secretName: oarlock-tls, defaultMode: 288}  # 0440
        - name: object-store
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: oarlock
spec:
  selector: {app.kubernetes.io/name: oarlock}
  ports:
    - {name: grpc, port: 7270}
    - {name: dashboard, port: 7271}
