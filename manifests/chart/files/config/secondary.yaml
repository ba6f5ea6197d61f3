# Beside the cluster's own scheduler. This is also what runs without --config.
# The Karpenter plugin is part of every profile, and the lease is kube-system/karpenter-scheduler.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: karpenter-scheduler
