package app

import (
	"strings"
	"testing"
)

func TestShellsOfferEachCommandsOwnFormats(t *testing.T) {
	for command, want := range map[string]string{
		"plan":            "table json yaml",
		"check":           "text json yaml",
		"explain nodes":   "text json yaml",
		"explain savings": "text json yaml csv html",
	} {
		// The answer ends with a colon and a directive for the shell.
		offered, _, _ := strings.Cut(printedBy(t, append(strings.Fields("__complete "+command), "-o", "")...), ":")
		wantEqual(t, strings.Join(strings.Fields(offered), " "), want)
	}
}
