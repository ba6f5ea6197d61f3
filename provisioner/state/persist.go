package state

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Persist writes a node's slots to its annotations, if they have changed.
func (c *Cluster) Persist(ctx context.Context, id NodeID) error {
	c.mu.Lock()
	s := c.nodes[id]
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()

	c.mu.Lock()
	// A claim that is still being created stays dirty, so the slot controller asks again later.
	due := s.Dirty() && s.uid != ""
	annotations, err := s.encodeSlots()
	uid, deferred := s.uid, s.deferredAnnotations
	if due {
		s.dirty, s.storesFilledSlots = false, false
	}
	c.mu.Unlock()
	if !due || err != nil {
		return err
	}
	maps.Copy(annotations, deferred)
	err = annotate(ctx, c.env.Cluster, id, uid, annotations)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && !apierrors.IsNotFound(err) {
		s.markDirty()
		return fmt.Errorf("storing the slots of %s: %w", id, err)
	}
	if deferred != nil {
		s.deferredAnnotations = nil
	}
	return nil
}

// AnnotateLater adds annotations to a claim in the write that removes its slots, or now if it has none.
// They are lost if the process ends first. Do not call it while IsAnnotating.
func (c *Cluster) AnnotateLater(ctx context.Context, claim *karpv1.NodeClaim, annotations map[string]string) error {
	c.mu.Lock()
	s := c.nodes[ClaimID(claim.Name)]
	willBeWritten := s != nil && s.uid == claim.UID && (s.Dirty() || s.hasPodSlots())
	if willBeWritten {
		s.deferredAnnotations = annotations
		s.changedNodes.add(s.ID)
	}
	c.mu.Unlock()
	if willBeWritten {
		return nil
	}
	_, err := c.env.Writer.AddToClaim(ctx, claim, nil, annotations)
	return err
}

// IsAnnotating reports whether annotations that were given to AnnotateLater are yet to be written.
func (c *Cluster) IsAnnotating(claim *karpv1.NodeClaim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.nodes[ClaimID(claim.Name)]
	return s != nil && s.uid == claim.UID && s.deferredAnnotations != nil
}

func (s *NodeState) encodeSlots() (map[string]string, error) {
	slots := make([]slot.Slot, len(s.slots))
	for i, held := range s.slots {
		slots[i] = held.Slot
	}
	return slot.Encode(slots)
}

// annotate sets the annotations, and removes those that are empty. The UID keeps the patch off another
// object of the same name.
func annotate(ctx context.Context, clients *kube.Cluster, id NodeID, uid types.UID, values map[string]string) error {
	var change struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	change.Metadata.UID = uid
	change.Metadata.Annotations = map[string]*string{}
	for key, value := range values {
		if change.Metadata.Annotations[key] = &value; value == "" {
			change.Metadata.Annotations[key] = nil
		}
	}
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	if name, isClaim := strings.CutPrefix(string(id), claimPrefix); isClaim {
		err = clients.Writer.PatchClaim(ctx, name, uid, data)
	} else {
		_, err = clients.Kube.CoreV1().Nodes().Patch(ctx, strings.TrimPrefix(string(id), nodePrefix), types.MergePatchType, data, metav1.PatchOptions{})
	}
	return err
}
