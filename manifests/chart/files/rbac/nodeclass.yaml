# What the AWS provider needs, besides the provisioner's rights to NodeClaims, Nodes and events.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-nodeclass
rules:
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses/status]
    verbs: [patch]
  # These two describe a cluster that EKS cannot be asked about.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-nodeclass
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-nodeclass
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
