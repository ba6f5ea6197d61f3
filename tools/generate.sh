#!/usr/bin/env bash
# Regenerates deep copies, CRDs, clients, listers and informers from pkg/apis,
# with the generators that tools/go.mod pins.
set -euo pipefail
cd "$(dirname "$0")/.."

module=$(go list -m)
bin=$PWD/.tools
out=pkg/generated
versions=(autoscaling/v1 autoscaling/v1beta1 aws/v1 karpenter/v1 karpenter/v1alpha1 scheduling/v1alpha1)
apis=("${versions[@]/#/$module/pkg/apis/}")

GOBIN=$bin go -C tools install tool

rm -rf "$out" manifests/crds
"$bin/controller-gen" object crd paths=./pkg/apis/... output:crd:dir=manifests/crds
# Other projects install these two as well, so they are installed only when asked for.
mkdir manifests/crds/optional
mv manifests/crds/*_{provisioningrequests,podgroups}.yaml manifests/crds/optional
"$bin/client-gen" --go-header-file /dev/null --clientset-name versioned \
	--input-base "$module/pkg/apis" "${versions[@]/#/--input=}" \
	--output-dir "$out/clientset" --output-pkg "$module/$out/clientset"
"$bin/lister-gen" --go-header-file /dev/null \
	--output-dir "$out/listers" --output-pkg "$module/$out/listers" "${apis[@]}"
"$bin/informer-gen" --go-header-file /dev/null \
	--versioned-clientset-package "$module/$out/clientset/versioned" --listers-package "$module/$out/listers" \
	--output-dir "$out/informers" --output-pkg "$module/$out/informers" "${apis[@]}"
