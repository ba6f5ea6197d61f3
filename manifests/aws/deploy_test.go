package aws_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// fakeCLI refuses an access entry as EKS does.
const fakeCLI = `#!/bin/sh
case "$MODE $*" in
*" eks describe-cluster --name my_cluster "*) echo "$MODE" ;;
*" describe-stacks "*) echo arn:node-role ;;
API*" deploy "* | *" deploy "*NodeAccess=none) echo "$*" ;;
*) echo "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]"; exit 1 ;;
esac
`

func TestTheStackSuitsTheClustersAuthenticationMode(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "aws"), []byte(fakeCLI), 0o700); err != nil {
		t.Fatal(err)
	}
	for mode, mapsRole := range map[string]bool{"API": false, "API_AND_CONFIG_MAP": false, "CONFIG_MAP": true} {
		deploy := exec.CommandContext(t.Context(), "./deploy.sh", "my_cluster", "Namespace=a")
		deploy.Env = []string{"MODE=" + mode, "PATH=" + dir + ":/usr/bin:/bin"}
		out, err := deploy.CombinedOutput()
		has := func(text string) bool { return strings.Contains(string(out), text) }
		if err != nil || !has("--stack-name karpenter-scheduler-my-cluster ") || !has("ClusterName=my_cluster Namespace=a") ||
			has("NodeAccess=none") != mapsRole || has("rolearn: arn:node-role") != mapsRole {
			t.Errorf("%s: got %v and\n%s", mode, err, out)
		}
	}
}
