# Prices and capacity that AWS's lists do not show. Needs the gate NodeOverlay: see docs/nodepool.md.
#
# A Savings Plan for one family.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: savings-plan
spec:
  weight: 10
  requirements:
    - key: karpenter.k8s.aws/instance-family
      operator: In
      values: [m6i]
    - key: karpenter.sh/capacity-type
      operator: In
      values: [on-demand]
  priceAdjustment: "-28%"
---
# An agent that is paid for by the node, so that few large nodes beat many small ones.
# Adjustments do not add up: where the heavier overlay above applies, this one does not.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: licence
spec:
  requirements:
    - key: karpenter.sh/nodepool
      operator: In
      values: [example]
  priceAdjustment: "+0.03"
---
# A resource that a device plugin advertises. Pods that request it get nodes.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: fuse
spec:
  requirements:
    - key: karpenter.k8s.aws/instance-category
      operator: In
      values: [m]
  capacity:
    smarter-devices/fuse: 20
