# GPU nodes for at most four pods of eight GPUs. It uses the class of ../examples/ec2nodeclass.yaml.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: example
      requirements:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [p4d.24xlarge, p5.48xlarge]
        - key: karpenter.sh/capacity-type
          operator: In
          values: [on-demand]
      taints:
        - key: nvidia.com/gpu
          effect: NoSchedule
  limits:
    nvidia.com/gpu: "32"
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 1m
---
# A Job of four pods that get their nodes together or not at all. With Kueue you write only the Job.
apiVersion: v1
kind: PodTemplate
metadata:
  name: train
template:
  spec:
    schedulerName: karpenter-scheduler
    tolerations:
      - key: nvidia.com/gpu
        operator: Exists
    containers:
      - name: train
        image: registry.k8s.io/pause:3.10
        resources:
          limits:
            nvidia.com/gpu: "8"
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata:
  name: train
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets:
    - podTemplateRef:
        name: train
      count: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        autoscaling.x-k8s.io/consume-provisioning-request: train
        autoscaling.x-k8s.io/provisioning-class-name: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    spec:
      schedulerName: karpenter-scheduler
      restartPolicy: Never
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: train
          image: registry.k8s.io/pause:3.10
          resources:
            limits:
              nvidia.com/gpu: "8"
