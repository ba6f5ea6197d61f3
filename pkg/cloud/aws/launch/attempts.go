package launch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

// attempt is one CreateFleet request, and what this process knows of its fate.
type attempt struct {
	record
	// class is what the fleet was built from, and addresses is how many each member will use.
	// Both are nil in an attempt that was read from a record.
	class     *nodeclass.Resolved
	addresses map[claimID]int

	// recorded means that at least one member certainly has the record.
	recorded atomic.Bool
	// result is nil while the attempt is open.
	result atomic.Pointer[result]

	// Only the member that is completing the attempt touches the rest.

	// sent means that the request has been sent before, or may have been.
	sent bool
	// unanswered means that a call got no answer, and so may have launched instances that we do not know of.
	unanswered bool
	// lastUnanswered is when the last such call ended, or a later time if it was another process's.
	lastUnanswered time.Time
	// failingSince is when EC2 began to answer the request with server errors, or zero if its last answer was none.
	failingSince time.Time
	// abandoned means that those errors went on for so long that the request is not sent again.
	abandoned bool
}

// result is the final outcome of an attempt.
type result struct {
	instances map[claimID]api.Instance
	// failure is why the other members got nothing.
	failure api.Error
	// retryNow means that those members can choose again at once, most often because what failed is now blocked.
	retryNow bool
	// tooFew means that EC2 had fewer instances than the fleet's minimum, and so launched none.
	tooFew bool
}

// attemptFrom resumes an attempt from its record. Nothing is known of what became of it.
func attemptFrom(r *record) *attempt {
	a := &attempt{record: *r, sent: true, unanswered: true, lastUnanswered: time.Now()}
	a.recorded.Store(true)
	return a
}

// writeRecord annotates one member with the attempt's record, which the caller has encoded.
func (a *attempt) writeRecord(ctx context.Context, client *kube.Client, claim *karpv1.NodeClaim, encoded string) error {
	bare := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: claim.Name, UID: claim.UID}}
	annotated := bare.DeepCopy()
	annotated.Annotations = map[string]string{Annotation: encoded}
	if _, err := patch.Object(ctx, client.Karpenter.KarpenterV1().NodeClaims(), bare, annotated); err != nil {
		return fmt.Errorf("recording the launch: %w", err)
	}
	a.recorded.Store(true)
	return nil
}

// attempts has the latest attempt of each claim that has no provider ID yet.
type attempts struct {
	kube *kube.Client
	// recovering lets one caller read the records of earlier leaders while the others wait.
	recovering singleflight.Group
	recovered  atomic.Bool

	// mu guards latest. It may be taken inside an update of the catalog, and no lock is taken while it is held.
	mu     sync.Mutex
	latest map[claimID]*attempt
}

func newAttempts(client *kube.Client) *attempts {
	return &attempts{kube: client, latest: map[claimID]*attempt{}}
}

// latestFor returns the latest attempt that the claim is a member of, or nil.
func (s *attempts) latestFor(ctx context.Context, claim *karpv1.NodeClaim) (*attempt, error) {
	if err := s.recover(ctx); err != nil {
		return nil, err
	}
	id := claimIDOf(claim)
	r, err := readRecord(claim)
	s.mu.Lock()
	defer s.mu.Unlock()
	// An attempt is removed once the cache shows the claim's provider ID, but the caller's copy of the
	// claim may be older than that.
	if r != nil && s.latest[id] == nil && slices.Contains(r.Members, id) {
		s.latest[id] = attemptFrom(r)
	}
	if a := s.latest[id]; a != nil {
		return a, nil
	}
	return nil, err
}

// add makes a new attempt the latest of its members, and gives it a time after that of any it replaces.
func (s *attempts) add(a *attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.Time = time.Now().UTC()
	for _, id := range a.Members {
		// The last attempt may have been timed by another host's clock.
		if last := s.latest[id]; last != nil && !a.Time.After(last.Time) {
			a.Time = last.Time.Add(time.Millisecond)
		}
		s.latest[id] = a
	}
}

func (s *attempts) isLatest(id claimID, a *attempt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest[id] == a
}

func (s *attempts) all() map[claimID]*attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.latest)
}

func (s *attempts) remove(id claimID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.latest, id)
}

// recover reads, once, what earlier leaders recorded. It asks the API server, since a cache may lack their last writes.
func (s *attempts) recover(ctx context.Context) error {
	if s.recovered.Load() {
		return nil
	}
	_, err, _ := s.recovering.Do("", func() (any, error) {
		if s.recovered.Load() {
			return nil, nil
		}
		list, err := s.kube.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("looking for unfinished launches: %w", err)
		}
		latest := unfinished(list.Items)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.latest = latest
		s.recovered.Store(true)
		return nil, nil
	})
	return err
}

// unfinished returns the latest attempt of each claim that has one and lacks a provider ID. That
// attempt may be recorded only on another of its members.
func unfinished(claims []karpv1.NodeClaim) map[claimID]*attempt {
	waiting, tokens := sets.New[claimID](), sets.New[string]()
	for i := range claims {
		if claims[i].Status.ProviderID == "" {
			waiting.Insert(claimIDOf(&claims[i]))
		}
	}
	latest := map[claimID]*attempt{}
	for i := range claims {
		// A record that cannot be read stops only its own claim, in latestFor.
		r, _ := readRecord(&claims[i])
		if r == nil || len(r.Members) == 0 || tokens.Has(r.Token) {
			continue
		}
		tokens.Insert(r.Token)
		a := attemptFrom(r)
		for _, id := range r.Members {
			if waiting.Has(id) && (latest[id] == nil || latest[id].Time.Before(a.Time)) {
				latest[id] = a
			}
		}
	}
	return latest
}
