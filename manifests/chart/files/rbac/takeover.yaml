# The provisioner holds Karpenter's lease, in whichever namespace that is. system:kube-scheduler may create it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-takeover
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karpenter-leader-election]
    verbs: [list, update]
  # A takeover is refused while these exist and their feature gate is off.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-takeover
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-takeover
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
