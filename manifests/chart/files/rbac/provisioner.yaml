# What the provisioner needs to buy, look after and remove nodes. Optional features have their roles in optional/.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-scheduler-provisioner
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.sh]
    resources: [nodepools/status, nodeclaims/status]
    verbs: [patch]
  # Needed to name these as blocking owners where OwnerReferencesPermissionEnforcement is on.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers, nodeclaims/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # Pods are deleted, rather than evicted, only for a node's deadline or after its instance is gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A Job says whether its pods may be moved, and how many it is still to create.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # A template says which devices a pod's successor will claim. The scheduler's own role has the rest of this group.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # For gangs. A kind that the cluster does not serve is not watched.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status]
    verbs: [patch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # A request's pods are described by templates, which name their priority.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-scheduler-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-provisioner
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: karpenter-scheduler
