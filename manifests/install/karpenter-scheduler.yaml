# Rendered from manifests/chart by `make docs`: do not edit. Fill in IMAGE, CLUSTER_NAME and
# INTERRUPTION_QUEUE with envsubst, as docs/install.md shows.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "karpenter-scheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "karpenter"
      app.kubernetes.io/instance: "karpenter-scheduler"
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "karpenter-scheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "karpenter-scheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles:
    - schedulerName: karpenter-scheduler
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-nodeclass
rules:
- apiGroups:
  - karpenter.k8s.aws
  resources:
  - ec2nodeclasses
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - karpenter.k8s.aws
  resources:
  - ec2nodeclasses/status
  verbs:
  - patch
- apiGroups:
  - ""
  resourceNames:
  - kube-root-ca.crt
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - networking.k8s.io
  resourceNames:
  - kubernetes
  resources:
  - servicecidrs
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-provisioner
rules:
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - karpenter.sh
  resources:
  - nodeclaims
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools/status
  - nodeclaims/status
  verbs:
  - patch
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools/finalizers
  - nodeclaims/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests/status
  verbs:
  - patch
- apiGroups:
  - scheduling.x-k8s.io
  - scheduling.k8s.io
  resources:
  - podgroups
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - get
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler
rules:
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-takeover
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - karpenter-leader-election
  resources:
  - leases
  verbs:
  - list
  - update
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - capacitybuffers
  verbs:
  - list
- apiGroups:
  - karpenter.sh
  resources:
  - nodeoverlays
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-deletion-costs
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-nodeclass
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-nodeclass
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-provisioner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-provisioner
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-as-kube-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-as-volume-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-takeover
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-takeover
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-deletion-costs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-scheduler-deletion-costs
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-lease
  namespace: kube-system
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - karpenter-scheduler
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-authentication-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
  name: karpenter-scheduler-lease
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: karpenter-scheduler-lease
subjects:
- kind: ServiceAccount
  name: karpenter-scheduler
  namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  name: "karpenter-scheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
spec:
  selector:
    app.kubernetes.io/name: "karpenter"
    app.kubernetes.io/instance: "karpenter-scheduler"
    app.kubernetes.io/component: scheduler
  ports:
    - {name: http-metrics, port: 8080, targetPort: http-metrics}
    - {name: https, port: 10259, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "karpenter-scheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: karpenter-scheduler
    app.kubernetes.io/name: karpenter
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/instance: karpenter-scheduler
      app.kubernetes.io/name: karpenter
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: karpenter-scheduler
        app.kubernetes.io/name: karpenter
      annotations:
        karpenter-scheduler/config-checksum: 010cb8ec788d21f88a497ab328c9f29bde2972cae3fbae6ace560d3cb5a7a52c
    spec:
      serviceAccountName: "karpenter-scheduler"
      automountServiceAccountToken: true
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/component: scheduler
                app.kubernetes.io/instance: karpenter-scheduler
                app.kubernetes.io/name: karpenter
            topologyKey: kubernetes.io/hostname
      dnsPolicy: ClusterFirst
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      schedulerName: default-scheduler
      securityContext:
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: scheduler
            app.kubernetes.io/instance: karpenter-scheduler
            app.kubernetes.io/name: karpenter
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: "controller"
          image: "${IMAGE}"
          imagePullPolicy: IfNotPresent
          args:
            - --config=/etc/karpenter-scheduler/config.yaml
            - --logging-format=json
            - --metrics-port=8080
            - --health-probe-port=8081
            - --secure-port=10259
          env:
            - name: AMI_REFRESH_INTERVAL
              value: "1m"
            - name: BATCH_IDLE_DURATION
              value: "1s"
            - name: BATCH_MAX_DURATION
              value: "10s"
            - name: BOOKING_TIMEOUT
              value: "10m"
            - name: CLUSTER_NAME
              value: "${CLUSTER_NAME}"
            - name: COUNT_POD_ADDRESSES
              value: "true"
            - name: DISABLE_CLUSTER_STATE_OBSERVABILITY
              value: "false"
            - name: DISABLE_DRY_RUN
              value: "false"
            - name: DRY_RUN
              value: "false"
            - name: EKS_CONTROL_PLANE
              value: "false"
            - name: ENABLE_ZONAL_SHIFT
              value: "false"
            - name: GANG_TIMEOUT
              value: "15m"
            - name: IGNORE_DRA_REQUESTS
              value: "false"
            - name: INTERRUPTION_QUEUE
              value: "${INTERRUPTION_QUEUE}"
            - name: ISOLATED_VPC
              value: "false"
            - name: LOG_ERROR_OUTPUT_PATHS
              value: "stderr"
            - name: LOG_LEVEL
              value: "info"
            - name: LOG_OUTPUT_PATHS
              value: "stdout"
            - name: MAX_REQUEST_PODS
              value: "1000"
            - name: MIN_VALUES_POLICY
              value: "Strict"
            - name: OFFERING_METRICS
              value: "false"
            - name: POD_METRICS
              value: "false"
            - name: PREEMPTION_WAIT
              value: "5m"
            - name: PREFERENCE_POLICY
              value: "Respect"
            - name: PROVISION_FOR_SCHEDULERS
              value: "*"
            - name: RESERVATION_TIMEOUT
              value: "15s"
            - name: RESERVED_ENIS
              value: "0"
            - name: SECURITY_GROUP_REFRESH_INTERVAL
              value: "1m"
            - name: SLOT_WAIT
              value: "2m"
            - name: STEER_SCALE_DOWN
              value: "true"
            - name: SUBNET_REFRESH_INTERVAL
              value: "1m"
            - name: SURGE
              value: "false"
            - name: TAKE_OVER
              value: "false"
            - name: VM_MEMORY_OVERHEAD_PERCENT
              value: "0.075"
          ports:
            - {name: http-metrics, containerPort: 8080}
            - {name: http, containerPort: 8081}
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            initialDelaySeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/karpenter-scheduler, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap:
            name: "karpenter-scheduler"
