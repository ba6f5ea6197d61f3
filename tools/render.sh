#!/usr/bin/env bash
# Prints manifests/install/karpenter-scheduler.yaml, which is the chart with its default values and no CRDs.
set -euo pipefail
cd "$(dirname "$0")/.."

cat <<'HEADER'
# Rendered from manifests/chart by `make docs`: do not edit. Fill in IMAGE, CLUSTER_NAME and
# INTERRUPTION_QUEUE with envsubst, as docs/install.md shows.
HEADER
# shellcheck disable=SC2016 # The variables are for envsubst.
tools/helm.sh template karpenter-scheduler manifests/chart --namespace kube-system --kube-version 1.34.0 \
	--set crds.install=false,controller.image.repository=IMAGE,settings.clusterName=the-cluster,settings.interruptionQueue=the-queue |
	sed -e 's/IMAGE:dev/${IMAGE}/; s/"the-cluster"/"${CLUSTER_NAME}"/; s/"the-queue"/"${INTERRUPTION_QUEUE}"/' \
		-e '/^# Source:/d; /^$/d; /app.kubernetes.io\/managed-by:/d; /app.kubernetes.io\/version:/d'
