# For `promtool test rules`. In each case job "a" has the fault, and the other jobs come close to it.
rule_files: [../../../manifests/alerts/rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_provisioner_state{job="b",state="dry_run"}', values: 1x20 stale}
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 20m
        exp_samples: []
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDown", alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_leader{job="a",instance="1"}', values: 0x60}
      - {series: 'karpenter_scheduler_leader{job="a",instance="2"}', values: 0x60}
      - {series: 'karpenter_scheduler_leader{job="b",instance="1"}', values: 0x60}
      - {series: 'karpenter_scheduler_leader{job="b",instance="2"}', values: 1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerHasNoLeader", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_cluster_state_synced{job="a"}', values: 0x60}
      - {series: 'karpenter_cluster_state_synced{job="b"}', values: 0 1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNotProvisioning", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_provisioner_state{job="a",state="awaiting_lease"}', values: 1x1500}
      - {series: 'karpenter_scheduler_provisioner_state{job="b",state="awaiting_take_over"}', values: 1x1500}
      - {series: 'karpenter_scheduler_provisioner_state{job="c",state="awaiting_take_over"}', values: 1 0x1500}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerAwaitsKarpenter", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{job="a"}', value: 1}]
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerAwaitsKarpenter", alertstate="firing"})
        eval_time: 24h15m
        exp_samples: [{labels: '{job="a"}', value: 1}, {labels: '{job="b"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_nodeless_pods{job="a"}', values: 3x60}
      - {series: 'karpenter_scheduler_nodeless_pods{job="b"}', values: 3x10 0 3x40}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerPodsHaveNoNode", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_nodepools_usage{job="a",nodepool="p",resource_type="cpu"}', values: 95x60}
      - {series: 'karpenter_nodepools_limit{job="a",nodepool="p",resource_type="cpu"}', values: 100x60}
      - {series: 'karpenter_nodepools_usage{job="b",nodepool="p",resource_type="cpu"}', values: 80x60}
      - {series: 'karpenter_nodepools_limit{job="b",nodepool="p",resource_type="cpu"}', values: 100x60}
      - {series: 'karpenter_nodepools_usage{job="c",nodepool="p",resource_type="cpu"}', values: 5x60}
      - {series: 'karpenter_nodepools_limit{job="c",nodepool="p",resource_type="cpu"}', values: 0x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodePoolNearLimit", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'operator_ec2nodeclass_status_condition_count{job="a",type="Ready",status="Unknown"}', values: 1x60}
      - {series: 'operator_ec2nodeclass_status_condition_count{job="b",type="Ready",status="True"}', values: 1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodeClassNotReady", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_nodeclaims_disrupted_total{job="a",reason="registration_timeout"}', values: 0x5 1x50}
      - {series: 'karpenter_nodeclaims_disrupted_total{job="b",reason="empty"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodesDoNotJoin", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'operator_nodeclaim_status_condition_current_status_seconds{job="a",type="Initialized",status="Unknown"}', values: 0+60x60}
      - {series: 'operator_nodeclaim_status_condition_current_status_seconds{job="b",type="Initialized",status="True"}', values: 0+60x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodeNeverInitialised", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'operator_nodeclaim_termination_current_time_seconds{job="a"}', values: 3400+60x10}
      - {series: 'operator_nodeclaim_termination_current_time_seconds{job="b"}', values: 0+60x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodeStuckDraining", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_blocked_nodes{job="a",reason="drifted",cause="pdb"}', values: 1x1500}
      - {series: 'karpenter_scheduler_blocked_nodes{job="b",reason="drifted",cause="budget"}', values: 1x1500}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDriftBlocked", alertstate="firing"})
        eval_time: 1450m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'aws_sdk_go_request_attempt_total{job="a",code="503"}', values: 0+10x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="a",code="200"}', values: 0+10x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="b",code="412"}', values: 0+10x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="b",code="200"}', values: 0+10x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerAWSCallsFail", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_binding_conflicts_total{job="a"}', values: 0+1x60}
      - {series: 'karpenter_scheduler_binding_conflicts_total{job="b"}', values: 0x5 1x55}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerBindingConflicts", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_panics_total{job="a"}', values: 0x5 1x55}
      - {series: 'karpenter_scheduler_panics_total{job="b"}', values: 0x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerPanics", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_disruption_stopped{job="a"}', values: 0x2 1x58}
      - {series: 'karpenter_scheduler_disruption_stopped{job="b"}', values: 0x7 1x2 0x50}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDisruptionStopped", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # A static pool is near its limit by design, unless the limit keeps it from its replicas.
  - interval: 1m
    input_series:
      - {series: 'karpenter_nodepools_usage{job="a",nodepool="p",resource_type="nodes"}', values: 10x30}
      - {series: 'karpenter_nodepools_limit{job="a",nodepool="p",resource_type="nodes"}', values: 10x30}
      - {series: 'karpenter_scheduler_nodepools_replicas{job="a",nodepool="p",state="desired"}', values: 12x30}
      - {series: 'karpenter_nodepools_usage{job="b",nodepool="p",resource_type="nodes"}', values: 10x30}
      - {series: 'karpenter_nodepools_limit{job="b",nodepool="p",resource_type="nodes"}', values: 11x30}
      - {series: 'karpenter_scheduler_nodepools_replicas{job="b",nodepool="p",state="desired"}', values: 10x30}
      - {series: 'karpenter_nodepools_usage{job="c",nodepool="p",resource_type="nodes"}', values: 10x30}
      - {series: 'karpenter_nodepools_limit{job="c",nodepool="p",resource_type="nodes"}', values: 10x30}
      - {series: 'karpenter_scheduler_nodepools_replicas{job="c",nodepool="p",state="desired"}', values: 10x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodePoolNearLimit", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # Job b waits for a protected pod until minute 20, and then has a quarter of an hour to go.
  - interval: 1m
    input_series:
      - {series: 'operator_nodeclaim_termination_current_time_seconds{job="a",name="n"}', values: 7200+60x40}
      - {series: 'karpenter_scheduler_nodeclaim_drain_on_schedule{job="a",name="n"}', values: 0x40}
      - {series: 'operator_nodeclaim_termination_current_time_seconds{job="b",name="n"}', values: 7200+60x40}
      - {series: 'karpenter_scheduler_nodeclaim_drain_on_schedule{job="b",name="n"}', values: 1x20 0x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodeStuckDraining", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a"}', value: 1}]
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerNodeStuckDraining", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{job="a"}', value: 1}, {labels: '{job="b"}', value: 1}]
  # A node is not blocked for a moment whenever its backoff ends.
  - interval: 1m
    input_series:
      - {series: 'karpenter_scheduler_blocked_nodes{job="a",reason="drifted",cause="backoff"}', values: 1x700 0 1x800}
      - {series: 'karpenter_scheduler_blocked_nodes{job="b",reason="drifted",cause="backoff"}', values: 1x700 0x30 1x800}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDriftBlocked", alertstate="firing"})
        eval_time: 1450m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # The budget of job a opens every night, that of b never, and that of c for a weekend. Job d has only just drifted.
  - interval: 5m
    input_series:
      - {series: 'karpenter_scheduler_nodepool_longest_drift_seconds{job="a",nodepool="p"}', values: 400000+300x1440}
      - {series: 'karpenter_nodepools_allowed_disruptions{job="a",nodepool="p",reason="Drifted"}', values: 1x23 0x263 1x23 0x263 1x23 0x263 1x23 0x263 1x23 0x263}
      - {series: 'karpenter_scheduler_nodepool_longest_drift_seconds{job="b",nodepool="p"}', values: 400000+300x1440}
      - {series: 'karpenter_nodepools_allowed_disruptions{job="b",nodepool="p",reason="Drifted"}', values: 0x1440}
      - {series: 'karpenter_scheduler_nodepool_longest_drift_seconds{job="c",nodepool="p"}', values: 400000+300x1440}
      - {series: 'karpenter_nodepools_allowed_disruptions{job="c",nodepool="p",reason="Drifted"}', values: 0x719 1x575 0x144}
      - {series: 'karpenter_scheduler_nodepool_longest_drift_seconds{job="d",nodepool="p"}', values: 0x1000 0+300x440}
      - {series: 'karpenter_nodepools_allowed_disruptions{job="d",nodepool="p",reason="Drifted"}', values: 1x1440}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDriftOverdue", alertstate="firing"})
        eval_time: 107h
        exp_samples: [{labels: '{job="a"}', value: 1}]
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerDriftOverdue", alertstate="firing"})
        eval_time: 119h
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # Without credentials a call makes no attempt.
  - interval: 1m
    input_series:
      - {series: 'aws_sdk_go_request_total{job="a",service="EC2",code="0"}', values: 0+10x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="a",service="EC2",code="200"}', values: 50x60}
      - {series: 'aws_sdk_go_request_total{job="b",service="EC2",code="0"}', values: 0+1x60}
      - {series: 'aws_sdk_go_request_total{job="b",service="EC2",code="200"}', values: 0+100x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerAWSCallsFail", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # SQS answers 400 for a queue that does not exist. EC2 does for an instance that is gone, and EKS is optional.
  - interval: 1m
    input_series:
      - {series: 'aws_sdk_go_request_attempt_total{job="a",service="SQS",code="400"}', values: 0+4x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="b",service="EC2",code="400"}', values: 0+4x60}
      - {series: 'aws_sdk_go_request_attempt_total{job="c",service="EKS",code="403"}', values: 0+1x60}
      - {series: 'aws_sdk_go_request_total{job="d",service="EKS",code="0"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerAWSCallsFail", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a"}', value: 1}]
  # A launch that finds no capacity is tried again elsewhere.
  - interval: 1m
    input_series:
      - {series: 'karpenter_nodeclaims_disrupted_total{job="a",reason="launch_timeout"}', values: 0x5 1x50}
      - {series: 'karpenter_nodeclaims_disrupted_total{job="b",reason="insufficient_capacity"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="KarpenterSchedulerLaunchesTimeOut", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{job="a"}', value: 1}]
