package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

// AnnotationLaunch records on a NodeClaim the fleet that it is to get its instance from.
const AnnotationLaunch = "karpenter-scheduler/launch"

const recordVersion = 1

// member stands for a claim in a record.
type member string

func memberOf(claim *karpv1.NodeClaim) member {
	return member(digest(claim.Name, string(claim.UID))[:12])
}

// addresses and slot are the keys of a member's holds on a subnet and on a reservation.
func (m member) addresses() string { return string(m) + "/addresses" }
func (m member) slot() string      { return string(m) + "/slot" }

// record is written on every member before its fleet is requested. It is all that another process
// needs to repeat the call, which launches nothing twice, and to give each member the same instance:
// the nth member gets the nth by ID. Since each copy lists all members, one copy is enough.
// A claim that has its node keeps only the version and the token.
type record struct {
	Version int    `json:"version"`
	Token   string `json:"token"`
	// Time orders the attempts of a member, which joins one only when the last has given it nothing.
	Time    time.Time         `json:"time,omitzero"`
	Members []member          `json:"members,omitempty"`
	Fleet   *account.Fleet    `json:"fleet,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	EFA     bool              `json:"efa,omitempty"`
	// Annotations are for the members that get an instance.
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (r *record) class() string { return r.Tags[awsv1.TagEC2NodeClass] }

// attempt is a record and what this process knows of its fate.
type attempt struct {
	record
	// blueprint and addresses, which has each member's need, are nil in an attempt of an earlier process.
	blueprint *blueprint
	addresses map[member]int

	// recorded means that some member certainly bears the record.
	recorded atomic.Bool
	result   atomic.Pointer[result]

	// Only the caller whose turn it is touches these.
	sent bool
	// doubtful means that a call has gone unanswered, and may have launched instances.
	doubtful bool
}

// readRecord returns nil for a claim that bears none.
func readRecord(claim *karpv1.NodeClaim) (*record, error) {
	text, found := claim.Annotations[AnnotationLaunch]
	if !found {
		return nil, nil
	}
	var r record
	err := json.Unmarshal([]byte(text), &r)
	switch {
	case err != nil:
	case r.Version != recordVersion:
		err = fmt.Errorf("this release reads version %d, not %d", recordVersion, r.Version)
	case len(r.Members) > 0 && (r.Token == "" || r.Fleet == nil || int(r.Fleet.Count) != len(r.Members) || len(r.Members) > largestFleet):
		err = errors.New("its token, fleet and members do not agree")
	case r.Fleet != nil:
		if pools := len(r.Fleet.Pools()); pools == 0 {
			err = errors.New("its fleet has no instance type in any subnet")
		} else if ranked := len(r.Fleet.Priorities); ranked > 0 && ranked != pools {
			err = errors.New("its fleet's priorities and pools do not agree")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("NodeClaim %s: annotation %s: %w", claim.Name, AnnotationLaunch, err)
	}
	return &r, nil
}

func (p *Provider) writeRecord(ctx context.Context, a *attempt, claim *karpv1.NodeClaim, text string) error {
	bare := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: claim.Name, UID: claim.UID}}
	annotated := bare.DeepCopy()
	annotated.Annotations = map[string]string{AnnotationLaunch: text}
	if _, err := patch.Object(ctx, p.cluster.Karpenter.KarpenterV1().NodeClaims(), bare, annotated); err != nil {
		return fmt.Errorf("recording the launch: %w", err)
	}
	a.recorded.Store(true)
	return nil
}

// attemptOf returns the latest attempt that the claim is a member of, or nil.
func (p *Provider) attemptOf(ctx context.Context, claim *karpv1.NodeClaim) (*attempt, error) {
	if err := p.recoverAttempts(ctx); err != nil {
		return nil, err
	}
	r, err := readRecord(claim)
	defer p.lock()()
	who := memberOf(claim)
	// The attempt is dropped once the cache shows a provider ID, and the caller's copy may be older.
	if r != nil && p.attempts[who] == nil && slices.Contains(r.Members, who) {
		p.attempts[who] = inherited(r)
	}
	if p.attempts[who] != nil {
		return p.attempts[who], nil
	}
	return nil, err
}

func inherited(r *record) *attempt {
	a := &attempt{record: *r, sent: true, doubtful: true}
	a.recorded.Store(true)
	return a
}

// recoverAttempts reads, once, what earlier leaders recorded. It asks the API server, since a cache may lack their last writes.
func (p *Provider) recoverAttempts(ctx context.Context) error {
	done := func() bool {
		defer p.lock()()
		return p.recovered
	}
	if done() {
		return nil
	}
	_, err, _ := p.flights.Do("recover", func() (any, error) {
		if done() {
			return nil, nil
		}
		list, err := p.cluster.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("looking for unfinished launches: %w", err)
		}
		attempts := unfinished(list.Items)
		defer p.lock()()
		p.attempts, p.recovered = attempts, true
		return nil, nil
	})
	return err
}

// unfinished returns the latest attempt of each claim that has one and lacks a provider ID.
func unfinished(claims []karpv1.NodeClaim) map[member]*attempt {
	waiting, tokens := sets.New[member](), sets.New[string]()
	for i := range claims {
		if claims[i].Status.ProviderID == "" {
			waiting.Insert(memberOf(&claims[i]))
		}
	}
	latest := map[member]*attempt{}
	for i := range claims {
		// A record that cannot be read stops its own claim, in attemptOf.
		r, _ := readRecord(&claims[i])
		if r == nil || len(r.Members) == 0 || tokens.Has(r.Token) {
			continue
		}
		tokens.Insert(r.Token)
		a := inherited(r)
		for _, who := range r.Members {
			if waiting.Has(who) && (latest[who] == nil || latest[who].Time.Before(a.Time)) {
				latest[who] = a
			}
		}
	}
	return latest
}
