# Names that Karpenter's chart also has mean the same here. docs/settings.md is generated from this file.

# `secondary` runs beside the cluster's scheduler, as on EKS. `replacement` also serves default-scheduler, and needs `nodeNames`.
mode: secondary
# Fields of a KubeSchedulerConfiguration, merged over those of the mode. A list replaces the mode's list.
schedulerConfig: {}
crds:
  # Install the CRDs that are missing, and upgrade those that this release installed. They are never deleted.
  install: true
  # Install the CRD of ProvisioningRequest too, unless it exists. Kueue looks for it only when it starts.
  provisioningRequest: false
  # Install the CRD of the coscheduling plugin's PodGroup too, unless it exists.
  podGroup: false
admissionPolicy:
  # Hand us the pods of namespaces labelled `karpenter-scheduler/schedule=true`, while a replica is ready and is no dry run. Needs Kubernetes 1.36.
  enabled: false

# Each is the flag of like name, and is passed in the environment.
settings:
  clusterName: ""
  clusterEndpoint: ""
  clusterCABundle: ""
  eksControlPlane: false
  interruptionQueue: ""
  isolatedVPC: false
  enableZonalShift: false
  disableDryRun: false
  vmMemoryOverheadPercent: 0.075
  reservedENIs: 0
  countPodAddresses: true
  amiRefreshInterval: 1m
  subnetRefreshInterval: 1m
  securityGroupRefreshInterval: 1m
  batchIdleDuration: 1s
  batchMaxDuration: 10s
  preferencePolicy: Respect
  minValuesPolicy: Strict
  provisionForSchedulers: ["*"]
  slotWait: 2m
  preemptionWait: 5m
  reservationTimeout: 15s
  gangTimeout: 15m
  bookingTimeout: 10m
  maxRequestPods: 1000
  surge: false
  steerScaleDown: true
  ignoreDRARequests: false
  disableClusterStateObservability: false
  podMetrics: false
  offeringMetrics: false
  takeOver: false
  dryRun: false
  # Karpenter's gates and kube-scheduler's, by name, such as `nodeRepair: true` or `SchedulerAsyncAPICalls: true`.
  featureGates: {}
  # The gates of Karpenter's AWS provider, such as `rebootForRepair: true`.
  awsFeatureGates: {}

# `debug`, `info` or `error`.
logLevel: info
# `json` or `text`.
logFormat: json
# Any of `stdout`, `stderr` and files on a volume of `extraVolumes`.
logOutputPaths: [stdout]
# Where a failure to write the log is reported.
logErrorOutputPaths: [stderr]

controller:
  image:
    # Where the image is. Required, unless the chart is that of a release that was made with `IMAGE`.
    repository: ""
    # By default, the chart's appVersion.
    tag: ""
    # Pins the image, as `sha256:...`.
    digest: ""
  # The container's name.
  containerName: controller
  # If empty, requests of 500m and 512Mi. The garbage collector is told of a memory limit.
  resources: {}
  # Further flags, kube-scheduler's included.
  extraArgs: []
  # Further variables. One of these takes the place of the chart's own of that name.
  env: []
  # Further sources of variables. The chart's own variables win over them.
  envFrom: []
  # Merged over a context that meets the restricted Pod Security Standard.
  securityContext: {}
  # Mounts of `extraVolumes`, for sidecars too.
  extraVolumeMounts: []
  # Further containers.
  sidecarContainer: []
  # Mounts for those containers alone.
  sidecarVolumeMounts: []
  metrics:
    # `/metrics` in plain HTTP.
    port: 8080
  healthProbe:
    # `/healthz` and `/readyz`.
    port: 8081
  secure:
    # kube-scheduler's authenticated HTTPS port. 0 turns it off.
    port: 10259

# One replica leads and the others stand by. Each needs a node that no NodePool owns.
replicas: 2
# Runs one replica on each of these nodes, without a scheduler's help, in place of `replicas`.
nodeNames: []
# How the Deployment rolls. With `nodeNames`, each replica's successor starts before it stops.
strategy:
  rollingUpdate:
    maxUnavailable: 1
# Old ReplicaSets to keep.
revisionHistoryLimit: 10
podDisruptionBudget:
  # By default, the name of the other objects.
  name: ""
  # Replicas that may be evicted at once.
  maxUnavailable: 1
# The pods' priority.
priorityClassName: system-cluster-critical
# The scheduler of our own pods, which cannot be this one.
schedulerName: default-scheduler
# Labels that a replica's node must have.
nodeSelector:
  kubernetes.io/os: linux
# Keeps replicas apart and off nodes that they could remove. A term without a labelSelector selects the replicas.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: karpenter.sh/nodepool, operator: DoesNotExist}
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
# A constraint without a labelSelector selects the replicas.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
# Taints that a replica's node may have.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# The pods' security context.
podSecurityContext:
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# Labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# Use the node's network. The ports above are then open on the node.
hostNetwork: false
# Set `Default` if the cluster's DNS runs on nodes that have to be bought first.
dnsPolicy: ClusterFirst
# The pods' DNS settings.
dnsConfig: {}
# By default, Kubernetes' 30.
terminationGracePeriodSeconds: null
# Containers to run first.
initContainers: []
# Further volumes.
extraVolumes: []
# When the image is pulled.
imagePullPolicy: IfNotPresent
# Secrets for pulling it.
imagePullSecrets: []

serviceAccount:
  # Whether the chart makes the account.
  create: true
  # By default, the name of the other objects. The IAM role must trust this name.
  name: ""
  # For IRSA, `eks.amazonaws.com/role-arn`.
  annotations: {}
# Further rules for the account, across the cluster.
additionalClusterRoleRules: []

service:
  # Annotations for the metrics Service.
  annotations: {}
serviceMonitor:
  # Have the Prometheus Operator scrape every replica.
  enabled: false
  # Labels by which your Prometheus selects monitors.
  additionalLabels: {}
  # The endpoint's relabelings.
  relabelings: []
  # The endpoint's metricRelabelings.
  metricRelabelings: []
  # Further fields of the endpoint, such as `interval`.
  endpointConfig: {}
  # The most samples that a scrape may have.
  sampleLimit: null
prometheusRule:
  # Install the alert rules for the Prometheus Operator.
  enabled: false
  # Labels by which your Prometheus selects rules.
  additionalLabels: {}
dashboards:
  # Install the dashboards as a ConfigMap, for Grafana's sidecar.
  enabled: false
  # By default, the release's namespace.
  namespace: ""
  # Labels by which the sidecar finds it.
  labels:
    grafana_dashboard: "1"

# The value of the label `app.kubernetes.io/name`. By default, `karpenter`.
nameOverride: ""
# The name of the objects. By default, `karpenter-scheduler`.
fullnameOverride: ""
# Labels for every object.
additionalLabels: {}
# Annotations for every object.
additionalAnnotations: {}
