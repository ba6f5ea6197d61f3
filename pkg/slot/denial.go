package slot

import "strings"

// IsDenial reports whether a binding failed because an admission webhook or policy said no. It goes by
// the API server's wording, because a denial may have any status code, and shares the usual ones with a
// missing right and with a webhook that takes no dry run, which say nothing of the node.
func IsDenial(err error) bool { return err != nil && describesDenial(err.Error()) }

func describesDenial(message string) bool {
	return strings.Contains(message, `" denied the request`) || strings.Contains(message, "' denied request: ")
}
