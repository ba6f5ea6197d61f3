package main

import (
	"bytes"
	"context"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// product is the processes under test.
type product interface {
	// leader returns the one that leads and has its caches full, or nil.
	leader(ctx context.Context) restarter
	// exits describes each time that one ended without being asked to.
	exits() []error
	// logs returns the paths of their logs.
	logs() []string
}

// restarter is a process that can be killed, and is then started again.
type restarter interface{ Restart() }

// replicas are a sandbox's own.
type replicas struct{ sandbox *sandbox.Sandbox }

func (r replicas) leader(ctx context.Context) restarter {
	for _, replica := range r.sandbox.Replicas() {
		if page, err := replica.Metrics(ctx); err == nil && bytes.Contains(page, []byte("\nkarpenter_cluster_state_synced 1\n")) {
			return replica
		}
	}
	return nil
}

func (r replicas) exits() (all []error) {
	for _, replica := range r.sandbox.Replicas() {
		all = append(all, replica.Exits()...)
	}
	return all
}

func (r replicas) logs() (paths []string) {
	for _, replica := range r.sandbox.Replicas() {
		paths = append(paths, replica.Log())
	}
	return paths
}
