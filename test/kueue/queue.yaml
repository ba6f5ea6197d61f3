# Kueue's settings with which a Job of the queue "gpu" is admitted only once all of its nodes are ready.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata:
  name: whole
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  managedResources: [nvidia.com/gpu]
  podSetUpdates:
    nodeSelector:
      - key: topology.kubernetes.io/zone
        valueFromProvisioningClassDetail: zone
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: whole
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters:
    apiGroup: kueue.x-k8s.io
    kind: ProvisioningRequestConfig
    name: whole
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpu
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: whole
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: any
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 64
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpu
spec:
  clusterQueue: gpu
