#!/bin/sh
# Creates or updates the stack of cloudformation.yaml: deploy.sh CLUSTER [Parameter=Value]...
set -eu
cluster=${1:?usage: deploy.sh CLUSTER [Parameter=Value]...}
shift
stack=karpenter-scheduler-$(printf %s "$cluster" | tr _ -)

# EKS refuses an access entry in a cluster that uses only aws-auth, and the whole stack would roll back.
mode=$(aws eks describe-cluster --name "$cluster" --query cluster.accessConfig.authenticationMode --output text)
case $mode in
API*) ;;
*) set -- "$@" NodeAccess=none ;;
esac

aws cloudformation deploy --stack-name "$stack" --capabilities CAPABILITY_NAMED_IAM \
	--template-file "$(dirname "$0")/cloudformation.yaml" --parameter-overrides "ClusterName=$cluster" "$@"

case $mode in
API*) exit ;;
esac
role=$(aws cloudformation describe-stacks --stack-name "$stack" --query "Stacks[0].Outputs[?OutputKey=='NodeRoleArn'].OutputValue" --output text)
cat <<EOF

Cluster $cluster has no access entries. No node can join it until you add this to mapRoles,
with: kubectl edit configmap aws-auth -n kube-system

- rolearn: $role
  username: system:node:{{EC2PrivateDNSName}}
  groups: [system:bootstrappers, system:nodes]   # for Windows, also eks:kube-proxy-windows
EOF
