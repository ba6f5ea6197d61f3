package state

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	due := s.dirty && s.uid != ""
	annotations, err := s.encodeSlots()
	uid := s.uid
	s.dirty = s.dirty && !due
	c.mu.Unlock()
	if !due || err != nil {
		return err
	}
	err = annotate(ctx, c.env.Cluster, id, uid, annotations)
	if err != nil && !apierrors.IsNotFound(err) {
		c.mu.Lock()
		s.markDirty()
		c.mu.Unlock()
		return fmt.Errorf("storing the slots of %s: %w", id, err)
	}
	return nil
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
		_, err = clients.Karpenter.KarpenterV1().NodeClaims().Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{})
	} else {
		_, err = clients.Kube.CoreV1().Nodes().Patch(ctx, strings.TrimPrefix(string(id), nodePrefix), types.MergePatchType, data, metav1.PatchOptions{})
	}
	return err
}
