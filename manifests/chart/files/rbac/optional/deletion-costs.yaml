# For --steer-scale-down, which is on by default, and the gate PodDeletionCostManagement. Both annotate pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-deletion-costs
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-deletion-costs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-deletion-costs
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
