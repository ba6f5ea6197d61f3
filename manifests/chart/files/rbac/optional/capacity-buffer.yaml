# For the gate CapacityBuffer. A buffer takes its pods' shape from a template or a workload;
# system:kube-scheduler may read ReplicaSets and StatefulSets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-capacity-buffer
rules:
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-capacity-buffer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-capacity-buffer
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
