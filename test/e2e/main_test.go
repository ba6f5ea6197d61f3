package e2e

import (
	"os"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
