version: "2"

run:
  timeout: 30m

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - importas
    - intrange
    - loggercheck
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: the loops run on client-go, whose metrics hooks controller-runtime would take
            - pkg: sigs.k8s.io/karpenter
              desc: only the separate module test/peer depends on Karpenter
        plugin:
          files: ["${base-path}/plugin/**"]
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner
              desc: plugin and provisioner meet only through pkg
        provisioner:
          files: ["${base-path}/provisioner/**"]
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/plugin
              desc: plugin and provisioner meet only through pkg
        pkg:
          files: ["${base-path}/pkg/**"]
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/plugin
              desc: pkg is below plugin
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner
              desc: pkg is below provisioner
        state:
          files:
            - "${base-path}/provisioner/state/**"
            - "${base-path}/provisioner/slots/**"
            - "${base-path}/provisioner/provisioning/**"
            - "${base-path}/provisioner/headroom/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/slots
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/headroom
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/consolidation
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/makeroom
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/lifecycle
              desc: these loops meet only in the state, and through the interfaces that they declare
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/provisioner/termination
              desc: these loops meet only in the state, and through the interfaces that they declare
        decisions:
          files:
            - "${base-path}/pkg/planner/**"
            - "${base-path}/pkg/snapshot/**"
            - "${base-path}/pkg/workload/**"
            - "${base-path}/pkg/trend/**"
            - "${base-path}/pkg/gang/**"
            - "${base-path}/pkg/room/**"
            - "${base-path}/pkg/headroom/**"
            - "${base-path}/pkg/static/**"
            - "${base-path}/pkg/spotshare/**"
            - "${base-path}/pkg/spend/**"
            - "${base-path}/pkg/surge/**"
            - "${base-path}/pkg/nodeless/**"
            - "${base-path}/pkg/offering/**"
            - "${base-path}/pkg/report/**"
            - "${base-path}/provisioner/check/*.go"
            - "${base-path}/pkg/projection/**"
            - "!$test"
          deny:
            - pkg: k8s.io/client-go/kubernetes
              desc: packages that decide do no I/O
            - pkg: k8s.io/client-go/dynamic
              desc: packages that decide do no I/O
            - pkg: k8s.io/client-go/rest
              desc: packages that decide do no I/O
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset
              desc: packages that decide do no I/O
        stages:
          files:
            - "${base-path}/pkg/planner/model/**"
            - "${base-path}/pkg/planner/assign/**"
            - "${base-path}/pkg/planner/newnodes/**"
            - "${base-path}/pkg/planner/offer/**"
            - "${base-path}/pkg/planner/pack/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner$
              desc: a stage gets its input from the one before, and knows nothing of its caller
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate
              desc: a stage gets its input from the one before, and knows nothing of its caller
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot
              desc: a stage gets its input from the one before, and knows nothing of its caller
        model:
          files:
            - "${base-path}/pkg/planner/model/**"
            - "${base-path}/pkg/planner/pack/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign
              desc: the model is below the stages
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes
              desc: the model is below the stages
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/offer
              desc: the model is below the stages
        aws-api:
          files:
            - "${base-path}/pkg/cloud/aws/api/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass
              desc: api is below the other parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog
              desc: api is below the other parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch
              desc: api is below the other parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/instance
              desc: api is below the other parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/notice
              desc: api is below the other parts
        aws-nodeclass:
          files:
            - "${base-path}/pkg/cloud/aws/nodeclass/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog
              desc: nodeclass is below these parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch
              desc: nodeclass is below these parts
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/instance
              desc: nodeclass is below these parts
        aws-catalog:
          files:
            - "${base-path}/pkg/cloud/aws/catalog/**"
            - "${base-path}/pkg/cloud/aws/instance/**"
            - "!$test"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch
              desc: launch is above the other parts
        kubernetes:
          files:
            - $all
            - "!$test"
            - "!${base-path}/plugin/**"
            - "!${base-path}/pkg/manifest/**"
            - "!${base-path}/test/**"
            - "!${base-path}/cmd/sandbox/**"
          deny:
            - pkg: k8s.io/kubernetes
              desc: only plugin and pkg/manifest depend on Kubernetes' internals
        aws:
          files:
            - $all
            - "!$test"
            - "!${base-path}/pkg/cloud/aws/api/**"
            - "!${base-path}/test/**"
            - "!${base-path}/cmd/sandbox/**"
          deny:
            - pkg: github.com/aws
              desc: only pkg/cloud/aws/api speaks to AWS
        product:
          files:
            - $all
            - "!$test"
            - "!${base-path}/test/**"
            - "!${base-path}/cmd/sandbox/**"
          deny:
            - pkg: github.com/karpenter-scheduler/karpenter-scheduler/test
              desc: the product links nothing of test
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocognit:
      min-complexity: 35
    importas:
      alias:
        - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1
          alias: karpv1
        - pkg: github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1
          alias: awsv1
        - pkg: k8s.io/api/core/v1
          alias: corev1
        - pkg: k8s.io/apimachinery/pkg/apis/meta/v1
          alias: metav1
    modernize:
      disable:
        # Kubernetes' convention for embedded metadata is omitempty.
        - omitzero
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/karpenter-scheduler/karpenter-scheduler

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
