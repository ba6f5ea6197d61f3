package sandbox

import (
	"slices"
	"testing"
)

func TestDefaultRolesLeaveOutFeaturesThatAreOff(t *testing.T) {
	for _, onlyDefault := range []bool{false, true} {
		files, err := roleFiles(onlyDefault)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Contains(files, "rbac/provisioner.yaml") || slices.Contains(files, "rbac/optional/surge.yaml") == onlyDefault {
			t.Errorf("with onlyDefault=%t the roles are %v", onlyDefault, files)
		}
	}
}
