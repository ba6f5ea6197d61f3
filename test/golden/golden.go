// Package golden compares a test's output with a recorded file, so that a change which is meant to
// keep behaviour can show that it does. Run the test with -update to record the file again, and review the difference.
package golden

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "record the golden files again")

// Check fails the test unless the text equals the file testdata/NAME.golden.
func Check(t *testing.T, name, text string) {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		t.Skip("The files are recorded on amd64. Other processors round floating-point sums differently, and so break ties between plans differently.")
	}
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if difference := cmp.Diff(strings.Split(string(recorded), "\n"), strings.Split(text, "\n")); difference != "" {
		t.Errorf("the output differs from %s (-recorded +now). If that is intended, run the test with -update.\n%s", path, difference)
	}
}
