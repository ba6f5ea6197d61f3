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
        expr: max by (cluster, job, nodepool, resource_type) (karpenter_nodepools_usage / (karpenter_nodepools_limit > 0)) > 0.9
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
        expr: max by (cluster, job, name) (operator_nodeclaim_termination_current_time_seconds) > 3600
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
        expr: sum by (cluster, job, nodepool, cause) (karpenter_scheduler_blocked_nodes{reason="drifted", cause!="budget"}) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Outdated nodes have not been replaced for a day.
          description: "{{ $value }} nodes of NodePool {{ $labels.nodepool }} are kept by {{ $labels.cause }}. See their DisruptionBlocked events."
      - alert: KarpenterSchedulerAWSCallsFail
        # 412 is a dry run that would succeed, and a 400 or a 404 is often an answer that was expected.
        expr: |
          sum by (cluster, job, service) (rate(aws_sdk_go_request_attempt_total{code=~"0|401|403|429|5.."}[10m]))
            / sum by (cluster, job, service) (rate(aws_sdk_go_request_attempt_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: AWS refuses, throttles or does not answer.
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
