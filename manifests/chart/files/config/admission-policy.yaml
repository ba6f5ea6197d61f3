# Hands pods to karpenter-scheduler in the namespaces labelled karpenter-scheduler/schedule=true, while one
# of its replicas is ready to bind them. At any other time they stay with the default scheduler.
# It is for clusters whose own scheduler cannot be turned off, and needs Kubernetes 1.36 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: karpenter-scheduler
spec:
  # A pod that the policy fails on is still scheduled, by the default scheduler.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  # The policy is evaluated once for each replica. Their Deployment would not do as the parameter: the
  # API server stops watching Deployments for good when a policy that names them is removed, and a policy
  # that is added later then sees them as they were. It always watches pods.
  paramKind:
    apiVersion: v1
    kind: Pod
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: not-in-kube-system
      expression: request.namespace != 'kube-system'
    - name: names-no-other-scheduler
      expression: object.spec.?schedulerName.orValue('default-scheduler') == 'default-scheduler'
    - name: has-no-node
      expression: object.spec.?nodeName.orValue('') == ''
    - name: not-of-a-daemonset
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
    # The scheduler's own pods must be able to start while it is down.
    - name: not-the-scheduler-itself
      expression: >-
        object.spec.?serviceAccountName.orValue('') != 'karpenter-scheduler' &&
        !(object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['karpenter', 'karpenter-scheduler'])
    - name: replica-is-ready
      expression: >-
        !has(params.metadata.deletionTimestamp) &&
        params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
    # A replica with --dry-run is ready too, but binds nothing. A DRY_RUN from valueFrom cannot be read, and counts as true.
    - name: replica-is-no-dry-run
      expression: >-
        !params.spec.containers.exists(c,
          (c.?command.orValue([]) + c.?args.orValue([])).exists(arg, arg.matches('^--dry-run($|=[^0fF])')) ||
          c.?env.orValue([]).exists(v, v.name == 'DRY_RUN' && (has(v.valueFrom) || v.?value.orValue('').matches('^[^0fF]'))))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'karpenter-scheduler'}]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: karpenter-scheduler
spec:
  policyName: karpenter-scheduler
  # The replicas, as manifests/install labels them. Change this if yours run elsewhere.
  paramRef:
    namespace: kube-system
    selector:
      matchLabels:
        app.kubernetes.io/component: scheduler
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: In, values: [karpenter, karpenter-scheduler]}
    # With no replica, pods are admitted unchanged.
    parameterNotFoundAction: Allow
  matchResources:
    namespaceSelector:
      matchLabels:
        karpenter-scheduler/schedule: "true"
