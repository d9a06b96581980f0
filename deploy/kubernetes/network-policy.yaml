# Ray's traffic is not encrypted, so only Oarlock's own pods reach its ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oarlock
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: oarlock}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: oarlock}
    - ports:
        - port: 7270
        - port: 7271
