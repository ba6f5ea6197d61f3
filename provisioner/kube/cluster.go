// Package kube is how the provisioner's loops read from and write to the API server.
package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// Cluster is one connection to a cluster, which all loops share.
type Cluster struct {
	Clients
	Cache     *Cache
	Writer    *Writer
	Events    *Recorder
	Workloads *Workloads
	// Trends is how the load of each pool has changed. The provisioning loop writes it, so only the leader has any.
	Trends trend.History
}

// NewCluster registers the informers and indexes that all loops use. It starts nothing.
// The factory is the scheduler's, so that pods and nodes are watched and held once.
func NewCluster(clients Clients, shared informers.SharedInformerFactory) (*Cluster, error) {
	meter.Register()
	cached, cacheErr := newCache(clients, shared)
	writer := newWriter(clients, cached)
	workloads, workloadsErr := newWorkloads(cached, writer)
	if err := errors.Join(cacheErr, workloadsErr); err != nil {
		return nil, fmt.Errorf("indexing the provisioner's caches: %w", err)
	}
	return &Cluster{Clients: clients, Cache: cached, Writer: writer, Events: newRecorder(cached), Workloads: workloads}, nil
}

// Start starts the caches and the writing of events, which both end with the context.
// Call it once, on every replica, after all loops are made. It does not wait.
func (c *Cluster) Start(ctx context.Context) {
	c.Events.start(ctx, c.EventSink.CoreV1().Events(corev1.NamespaceAll))
	c.Cache.Start(ctx)
}
