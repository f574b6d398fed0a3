# A namespace for sandtest's pods. Apply it with `kubectl apply -f`; docs/reference/kubernetes.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: sandtest
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The pods need no network: their traffic goes through the exec API to the client.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandtest-deny-all
  namespace: sandtest
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: sandtest
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandtest
  namespace: sandtest
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # Opening a WebSocket counts as `get`, and in newer clusters as `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Optional: it adds the node's last warning to the error for a pod that never starts.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
# The client's account, for CI. The pods themselves get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandtest
  namespace: sandtest
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandtest
  namespace: sandtest
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sandtest
subjects:
  - kind: ServiceAccount
    name: sandtest
    namespace: sandtest
