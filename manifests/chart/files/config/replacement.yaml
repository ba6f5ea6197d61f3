# In place of the cluster's own scheduler. Pods of default-scheduler are served only while the
# leader also holds that scheduler's lease, kube-system/kube-scheduler.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: karpenter-scheduler
  - schedulerName: default-scheduler
