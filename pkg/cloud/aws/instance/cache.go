package instance

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Classes is told what the instances of a node class are found to be.
type Classes interface {
	// Notify announces that the drift of the class's nodes may have changed.
	Notify(class string)
	// Warn puts a warning event on the class.
	Warn(class, reason, message string)
}

// Cache holds the last that was seen of each of the cluster's instances. It does no I/O, and is safe for concurrent use.
type Cache struct {
	clusterName string
	classes     Classes

	// mu guards the rest. No other lock is taken while it is held.
	mu   sync.Mutex
	byID map[string]api.Instance
	// listedAt is when the latest listing of all instances began.
	listedAt time.Time
}

// NewCache returns an empty cache.
func NewCache(clusterName string, classes Classes) *Cache {
	return &Cache{clusterName: clusterName, classes: classes, byID: map[string]api.Instance{}}
}

// Get returns an instance that this process has launched, or has seen with this cluster's tags.
func (c *Cache) Get(providerID string) (instance api.Instance, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	instance, found = c.byID[cloud.InstanceID(providerID)]
	return instance, found
}

// AddLaunched stores what a launch knows of its instance, unless EC2 has already described it.
func (c *Cache) AddLaunched(instance api.Instance) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, found := c.byID[instance.ID]; !found {
		instance.DescribedAt = time.Time{}
		c.byID[instance.ID] = instance
	}
}

// Stale reports whether the instances are due to be listed. The garbage collector usually lists them often enough.
func (c *Cache) Stale() bool {
	const maxAge = 2 * time.Minute
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.listedAt) >= maxAge
}

// owns reports whether an instance has this cluster's tags. No other instance is ever cached, tagged or terminated.
func (c *Cache) owns(instance *api.Instance) bool {
	return instance.Tags[awsv1.TagEKSClusterName] == c.clusterName || instance.Tags[awsv1.TagClusterPrefix+c.clusterName] == awsv1.TagClusterOwned
}

// update stores instances that EC2 has described, and tells their classes of what is new.
func (c *Cache) update(described []api.Instance) {
	changed := sets.New[string]()
	for _, instance := range described {
		old, stored := c.store(instance)
		if !stored {
			continue
		}
		class := instance.Tags[awsv1.TagEC2NodeClass]
		if old.Subnet != instance.Subnet || !slices.Equal(old.SecurityGroups, instance.SecurityGroups) || instance.Reservation != "" {
			changed.Insert(class)
		}
		// A fleet succeeds even if its instances then cannot start, as when their volumes' key may not be used.
		if instance.Failure != "" && old.Failure == "" {
			c.classes.Warn(class, "InstanceFailed", fmt.Sprintf("EC2 ended an instance of the class: %.300s", instance.Failure))
		}
	}
	for class := range changed {
		c.classes.Notify(class)
	}
}

// store ignores another cluster's instance, and a description that is older than the cached one.
func (c *Cache) store(instance api.Instance) (old api.Instance, stored bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old = c.byID[instance.ID]
	if instance.DescribedAt.Before(old.DescribedAt) || !c.owns(&instance) {
		return old, false
	}
	c.byID[instance.ID] = instance
	return old, true
}

// replace is update for a listing of all instances. It also drops those that the listing lacks, unless
// they may be too new for EC2 to show.
func (c *Cache) replace(listed []api.Instance, listedAt time.Time) {
	c.update(listed)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listedAt = listedAt
	maps.DeleteFunc(c.byID, func(_ string, instance api.Instance) bool {
		return instance.DescribedAt.Before(listedAt) && listedAt.Sub(instance.LaunchTime) > api.MaxVisibilityDelay
	})
}
