package api

import "testing"

func TestAnUnknownProfileConcernsEveryType(t *testing.T) {
	for message, want := range map[string]bool{"Invalid IAM Instance Profile name": false, "The instance type has no such network card": true} {
		if got := newError("InvalidParameterValue", message).MayConcernType(); got != want {
			t.Errorf("may %q concern only the type? %t", message, got)
		}
	}
}
