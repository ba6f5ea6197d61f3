package api

import (
	"testing"
)

func TestRegionOf(t *testing.T) {
	for zone, want := range map[string]string{"us-west-2a": "us-west-2", "us-west-2-lax-1a": "us-west-2", "us-gov-east-1b": "us-gov-east-1", "": ""} {
		if got := RegionOf(zone); got != want {
			t.Errorf("%q is in %q, want %q", zone, got, want)
		}
	}
}
