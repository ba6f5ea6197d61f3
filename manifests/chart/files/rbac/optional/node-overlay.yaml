# For the gate NodeOverlay.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-node-overlay
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-node-overlay
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-node-overlay
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
