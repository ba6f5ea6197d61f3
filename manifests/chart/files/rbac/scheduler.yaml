apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: kube-system
  name: karpenter-scheduler
---
# The cluster's own roles for a scheduler, which keep up with its version.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-as-kube-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-as-volume-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
---
# Lets the secure port authenticate its clients.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: karpenter-scheduler-authentication-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
---
# Room is held for DaemonSets on new nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
---
# system:kube-scheduler may create any lease, but renew only the stock scheduler's.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: karpenter-scheduler-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karpenter-scheduler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: karpenter-scheduler-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: karpenter-scheduler-lease
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
