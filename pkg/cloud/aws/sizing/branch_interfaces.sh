#!/bin/sh
# Rewrites branch_interfaces.txt from a release of the VPC resource controller: branch_interfaces.sh v1.8.1
set -eu
module=github.com/aws/amazon-vpc-resource-controller-k8s
version=${1:?usage: branch_interfaces.sh VERSION}
table=$(cd "$(dirname "$0")" && pwd)/branch_interfaces.txt

# Outside our module, so that go.mod does not gain the controller's requirements.
source=$(cd / && go mod download -json "$module@$version" | sed -n 's/.*"Dir": "\(.*\)",/\1/p')
rows=$(awk '
	/^\t"/ { split($0, quoted, "\""); split(quoted[2], name, "."); trunking = 0 }
	/IsTrunkingCompatible: +true/ { trunking = 1 }
	/BranchInterface: +[0-9]/ && name[2] != "" { sizes[name[1]] = sizes[name[1]] " " name[2] "=" ($2 * trunking) }
	END { for (family in sizes) print family sizes[family] }
' "$source/pkg/aws/vpc/limits.go")
{
	echo "# Branch interfaces by family and size. Written by branch_interfaces.sh; do not edit."
	echo "# From pkg/aws/vpc/limits.go of $module $version,"
	echo "# copyright Amazon.com, Inc. or its affiliates, under the Apache License 2.0."
	echo "$rows" | LC_ALL=C sort
} >"$table"
