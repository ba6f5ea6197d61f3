package provision

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// holder names the object that stores a node's slots, as kubectl would: nodeclaim/x or node/y.
type holder string

func claimHolder(name string) holder { return holder("nodeclaim/" + name) }
func nodeHolder(name string) holder  { return holder("node/" + name) }

// entry is the book's page for one node. The leader alone writes slots, so it reads the annotation
// once, and from then on the book is the truth and the annotation its copy. All is guarded by mu.
type entry struct {
	holder holder
	uid    types.UID
	slots  []*place
	// spare is the buffers' seats. It is replaced, never changed.
	spare headroom.Slots
	// vacateTried is when other room was last sought for all of them.
	vacateTried time.Time
	// dirty is set while the annotation lags behind.
	dirty bool
	// writing keeps writes in order. It is taken before mu.
	writing sync.Mutex

	// unseen is a claim of our making that the cache does not show yet. Once its creation has
	// ended, well or in doubt, it is waited for until unseenUntil.
	unseen      *karpv1.NodeClaim
	unseenUntil time.Time
	purchase    *purchase

	// moving is set from when a replacement is reserved for the node's pods.
	moving bool
	// inherited is set for a claim that had AnnotationOverLimit when it was first seen, until its room is released.
	inherited bool
	// wasChosen is set once the claim of a moving node has shown that it is to be disrupted.
	wasChosen bool
	// ceded is the part of a moving node's charge against its pool's limits that its replacements take.
	ceded cluster.Resources
	// stranded is one of those pods, if its group no longer has places for all that are to move.
	stranded *corev1.Pod
	// reservedFor has those pods. The value is set once a pod's successor may take its slot.
	reservedFor map[types.UID]bool
	// drainPlanned is set once the pods of a deleted claim have been planned for.
	drainPlanned bool
	// amended is set if slots were added before the launch, which Fleet's choices do not allow for.
	amended bool
	// suspect asks for the slots to be judged again. checked is the state that they last were judged in.
	suspect bool
	checked string
	// idleSince is since when the node has taken pods while those that it awaits have not come.
	idleSince time.Time
	idleOpen  int

	occupancy occupancy
	// releasedAt is when a place was last given up because no pod needed it.
	releasedAt time.Time
	// cancelled is set from when the claim is found to be unneeded, so that no plan counts on it while it is deleted.
	cancelled bool

	expected expectation
	counted  headcount
}

// place is a slot in the book.
type place struct {
	slot.Slot
	// pod stands for the group. After a restart it is nil until one of the group's pods is seen.
	pod      *corev1.Pod
	requests cluster.Resources
	// owedSince is since when the slot has been open for a pod that its controller is yet to create.
	owedSince time.Time
}

func (pl *place) standFor(pod *corev1.Pod) {
	if pl.pod == nil || pl.pod.UID != pod.UID {
		pl.pod = cluster.Recreated(pod)
		pl.requests = cluster.Requests(pl.pod)
	}
}

// entryFor returns an object's page, loading it the first time.
func (p *Provisioner) entryFor(h holder, object kube.Object) *entry {
	e := p.book[h]
	if e != nil && (e.uid == "" || e.uid == object.GetUID()) {
		e.uid = object.GetUID()
		return e
	}
	e = &entry{holder: h, uid: object.GetUID(), purchase: purchaseOf(object), inherited: object.GetAnnotations()[AnnotationOverLimit] != ""}
	slots, err := slot.Decode(object.GetAnnotations()[slot.Annotation])
	if err != nil {
		p.env.Events.Warning(object, "InvalidSlots", "Planning the node's pods afresh: %v", err)
		e.dirty = true
	}
	for _, s := range slots {
		e.slots = append(e.slots, &place{Slot: s})
	}
	if e.spare, err = headroom.Decode(object.GetAnnotations()[headroom.Annotation]); err != nil {
		p.env.Events.Warning(object, "InvalidSlots", "Placing the node's spare room afresh: %v", err)
		e.dirty = true
	}
	p.book[h] = e
	return e
}

func (p *Provisioner) claimIsGone(claim *karpv1.NodeClaim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.book[claimHolder(claim.Name)]; e != nil {
		e.unseen = nil
	}
}

func (e *entry) find(key nodeless.Key) *place {
	if i := slices.IndexFunc(e.slots, func(pl *place) bool { return pl.Group == key }); i >= 0 {
		return e.slots[i]
	}
	return nil
}

// add holds room for more of a group's pods, of which the node has some present already.
func (e *entry) add(key nodeless.Key, pod *corev1.Pod, present, more int, move bool, now time.Time) {
	pl := e.find(key)
	if pl == nil {
		pl = &place{Slot: slot.Slot{Group: key, Move: true}}
		e.slots = append(e.slots, pl)
	}
	pl.Count, pl.Since, pl.Move = max(pl.Count, present)+more, now, pl.Move && move
	pl.standFor(pod)
	e.dirty = true
}

// shrink gives up some of a slot's open places.
func (e *entry) shrink(pl *place, places int, why outcome) {
	if places <= 0 {
		return
	}
	pl.Count -= places
	e.dirty = true
	if why == released {
		e.releasedAt = time.Now()
	}
	placesLost.WithLabelValues(string(why)).Add(float64(places))
	if pl.Count <= 0 {
		e.close(pl)
	}
}

func (e *entry) close(pl *place) {
	e.slots = slices.DeleteFunc(slices.Clone(e.slots), func(other *place) bool { return other == pl })
	e.dirty = true
}

func (e *entry) encode() (string, error) {
	slots := make([]slot.Slot, len(e.slots))
	for i, pl := range e.slots {
		slots[i] = pl.Slot
	}
	return slot.Encode(slots)
}

func (p *Provisioner) storeKey(ctx context.Context, key string) (time.Duration, error) {
	return 0, p.store(ctx, holder(key))
}

// store brings a holder's annotation up to date.
func (p *Provisioner) store(ctx context.Context, h holder) error {
	p.mu.Lock()
	e := p.book[h]
	p.mu.Unlock()
	if e == nil {
		return nil
	}
	e.writing.Lock()
	defer e.writing.Unlock()

	p.mu.Lock()
	// A claim that is still being created is written later, when the keeper finds it dirty.
	due := e.dirty && e.uid != ""
	text, err := e.encode()
	uid, seats := e.uid, e.spare.Encode()
	e.dirty = e.dirty && !due
	p.mu.Unlock()
	if !due || err != nil {
		return err
	}
	if err := p.annotate(ctx, h, uid, map[string]string{slot.Annotation: text, headroom.Annotation: seats}); err != nil && !apierrors.IsNotFound(err) {
		p.mu.Lock()
		e.dirty = true
		p.mu.Unlock()
		return fmt.Errorf("storing the slots of %s: %w", h, err)
	}
	return nil
}

// annotate sets the annotations, and removes those that are empty.
func (p *Provisioner) annotate(ctx context.Context, h holder, uid types.UID, texts map[string]string) error {
	var change struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	change.Metadata.UID = uid
	change.Metadata.Annotations = map[string]*string{}
	for key, text := range texts {
		if change.Metadata.Annotations[key] = &text; text == "" {
			change.Metadata.Annotations[key] = nil
		}
	}
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	if _, name, _ := strings.Cut(string(h), "/"); h == claimHolder(name) {
		_, err = p.env.Karpenter.KarpenterV1().NodeClaims().Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{})
	} else {
		_, err = p.env.Kube.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{})
	}
	return err
}
