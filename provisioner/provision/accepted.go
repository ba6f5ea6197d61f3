package provision

import "context"

// Accepted implements provisioner.Replacement.
func (r *Replacement) Accepted(context.Context) error { return nil }
