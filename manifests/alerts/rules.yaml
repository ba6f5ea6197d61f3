# Sums keep the label "cluster", so that one Prometheus can watch several clusters.
groups:
  - name: karpenter-scheduler
    rules:
      - alert: KarpenterSchedulerDown
        # A dry run takes no part in the election.
        expr: absent(karpenter_scheduler_leader or karpenter_scheduler_provisioner_state{state="dry_run"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of karpenter-scheduler can be scraped.
          description: Its pods stay pending and no node is bought. Check the Deployment, and that nodes outside its pools have room for it.
      - alert: KarpenterSchedulerHasNoLeader
        expr: sum by (cluster, job) (karpenter_scheduler_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of karpenter-scheduler leads.
          description: Its pods stay pending and no node is bought. Check the lease kube-system/karpenter-scheduler and the replicas' logs.
      - alert: KarpenterSchedulerNotProvisioning
        expr: min by (cluster, job) (karpenter_cluster_state_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: karpenter-scheduler schedules pods but buys no nodes.
          description: A CRD or a permission is missing. The leader's log names what it cannot list.
      - alert: KarpenterSchedulerAwaitsKarpenter
        expr: >-
          max by (cluster, job, state) (karpenter_scheduler_provisioner_state{state="awaiting_lease"}
          or (karpenter_scheduler_provisioner_state{state="awaiting_take_over"} and karpenter_scheduler_provisioner_state offset 1d == 1)) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: karpenter-scheduler leaves the nodes to Karpenter.
          description: "Its provisioner is {{ $labels.state }}. Unless Karpenter runs, no node is bought or removed. The leader's log says why."
      - alert: KarpenterSchedulerPodsHaveNoNode
        expr: sum by (cluster, job) (karpenter_scheduler_nodeless_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No node is being bought for some pending pods.
          description: "{{ $value }} pods have no plan. Their FailedScheduling events say why, pool by pool."
      - alert: KarpenterSchedulerNodePoolNearLimit
        # A static pool does not grow, so its limit matters only if that is below its replicas.
        expr: |
          max by (cluster, job, nodepool, resource_type) (karpenter_nodepools_usage / (karpenter_nodepools_limit > 0)) > 0.9
            unless on (cluster, job, nodepool) (
              max by (cluster, job, nodepool) (karpenter_scheduler_nodepools_replicas{state="desired"})
                <= max by (cluster, job, nodepool) (karpenter_nodepools_limit{resource_type="nodes"}))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A NodePool is about to reach a limit.
          description: "NodePool {{ $labels.nodepool }} has {{ $value | humanizePercentage }} of its limit of {{ $labels.resource_type }}."
      - alert: KarpenterSchedulerNodeClassNotReady
        expr: max by (cluster, job, name) (operator_ec2nodeclass_status_condition_count{type="Ready", status!="True"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An EC2NodeClass launches nothing.
          description: "`kubectl describe ec2nodeclass {{ $labels.name }}` says which condition fails."
      - alert: KarpenterSchedulerLaunchesTimeOut
        expr: sum by (cluster, job, nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason="launch_timeout"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: NodeClaims are given up because no instance could be launched in time.
          description: "The events of the NodeClaims of NodePool {{ $labels.nodepool }}, and the leader's log, have the error."
      - alert: KarpenterSchedulerNodesDoNotJoin
        expr: sum by (cluster, job, nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason=~"registration_timeout|initialization_timeout"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Instances start but never join the cluster, or never initialise.
          description: "Check the node role's access entry, and the security groups, routes, user data and startup taints of NodePool {{ $labels.nodepool }}."
      - alert: KarpenterSchedulerNodeNeverInitialised
        expr: max by (cluster, job, name) (operator_nodeclaim_status_condition_current_status_seconds{type="Initialized", status!="True"}) > 1200
        labels: {severity: warning}
        annotations:
          summary: A node has been paid for for 20 minutes and takes no pods.
          description: "`kubectl describe nodeclaim {{ $labels.name }}` says what it waits for."
      - alert: KarpenterSchedulerNodeStuckDraining
        # A drain that has waited for protected pods, as its deadline allows, gets 15 minutes more to finish.
        expr: |
          max by (cluster, job, name) (operator_nodeclaim_termination_current_time_seconds) > 3600
            unless on (cluster, job, name) max_over_time(karpenter_scheduler_nodeclaim_drain_on_schedule[15m]) == 1
        labels: {severity: warning}
        annotations:
          summary: A node has been on its way out for an hour.
          description: "`kubectl describe nodeclaim {{ $labels.name }}` names the pod, PodDisruptionBudget or volume that keeps it."
      - alert: KarpenterSchedulerDisruptionStopped
        expr: max by (cluster, job) (karpenter_scheduler_disruption_stopped) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Moved pods of many workloads do not come back, so no more are moved.
          description: "Consolidation, drift, repair and early expiry wait. The NodePools' event DisruptionStopped names workloads; see why their new pods are not Ready."
      - alert: KarpenterSchedulerDriftBlocked
        # The range bridges a change of leader, and the moment between one backoff and the next.
        expr: max by (cluster, job, nodepool, cause) (max_over_time(karpenter_scheduler_blocked_nodes{reason="drifted", cause!="budget"}[5m])) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Outdated nodes have not been replaced for a day.
          description: "{{ $value }} nodes of NodePool {{ $labels.nodepool }} are kept by {{ $labels.cause }}. See their DisruptionBlocked events."
      - alert: KarpenterSchedulerDriftOverdue
        # The budget must have opened on each of those days, which leaves out pools that are closed or have a weekly window.
        expr: |
          max by (cluster, job, nodepool) (karpenter_scheduler_nodepool_longest_drift_seconds) > 4 * 86400
            and min_over_time(max by (cluster, job, nodepool) (max_over_time(karpenter_nodepools_allowed_disruptions{reason="Drifted"}[1d]))[4d:6h]) > 0
        labels: {severity: info}
        annotations:
          summary: A node has been outdated for four days, although its pool's budget opens every day.
          description: "A node of NodePool {{ $labels.nodepool }} drifted {{ $value | humanizeDuration }} ago. `explain node` says what keeps it."
      - alert: KarpenterSchedulerAWSCallsFail
        # 412 is a dry run that would succeed, and a 400 or a 404 is often an answer that was expected. From SQS, 400 means a missing queue.
        # A call that gets no credentials makes no attempt, so the last part counts calls.
        # EKS is optional with --cluster-endpoint. Where it is needed and cannot be had, the classes are not Ready.
        expr: |
          sum by (cluster, job, service) (
              rate(aws_sdk_go_request_attempt_total{service!="EKS", code=~"0|401|403|429|5.."}[10m])
              or rate(aws_sdk_go_request_attempt_total{service="SQS", code="400"}[10m]))
            / sum by (cluster, job, service) (rate(aws_sdk_go_request_attempt_total[10m])) > 0.1
          or sum by (cluster, job, service) (rate(aws_sdk_go_request_total{service!="EKS", code="0"}[10m]))
            / sum by (cluster, job, service) (rate(aws_sdk_go_request_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: AWS refuses, throttles or does not answer, or there are no credentials for it.
          description: "{{ $value | humanizePercentage }} of the requests to {{ $labels.service }} fail. The leader's log has the errors."
      - alert: KarpenterSchedulerBindingConflicts
        expr: sum by (cluster, job) (increase(karpenter_scheduler_binding_conflicts_total[1h])) > 10
        labels: {severity: info}
        annotations:
          summary: Two schedulers keep giving away the same room.
          description: Kubelets reject the pods that come second. Hand more pods to karpenter-scheduler, or make the pool exclusive.
      - alert: KarpenterSchedulerPanics
        expr: sum by (cluster, job) (increase(karpenter_scheduler_panics_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A part of karpenter-scheduler has panicked.
          description: Scheduling goes on. Report the stack in the log.
