package nodeclass

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
)

// rejectionTime is how long a class is not ready after EC2 has rejected a launch for the class's
// settings or for the controller's permissions.
const rejectionTime = time.Minute

// state is what is known of one generation of an EC2NodeClass.
type state struct {
	object    *awsv1.EC2NodeClass
	resources resources
	// resolved is nil while something that it needs is missing.
	resolved *Resolved
	// dryRun holds the Resolved that last passed a dry run.
	dryRun lookup[*Resolved]
	status cloud.ClassStatus

	// failures counts the syncs in a row in which a call failed, and backoff spaces them out.
	failures int
	backoff  wait.Backoff

	// Launches set the remaining fields, at any time. All others are written only by the class's sync.

	// rejection says why EC2 rejected a launch. The class is not ready until rejectedUntil.
	rejection     check
	rejectedUntil time.Time
	// recheck makes the next sync repeat every lookup and the dry run, however recent they are.
	recheck bool
}

// failing reports whether the latest lookups or dry run had an error.
func (s *state) failing() bool { return s.resources.failing() || s.dryRun.err != nil }

// improvesOn reports whether something has changed that may have been the cause of failed launches.
func (s *state) improvesOn(old *state) bool {
	return s.resolved != old.resolved || old.dryRun.err != nil && s.dryRun.err == nil
}

// Store holds the latest state of each class. It does no I/O, and is safe for concurrent use.
type Store struct {
	kube *kube.Client

	// mu guards the rest. No other lock of the provider is taken, and no listener is called, while it is held.
	mu        sync.Mutex
	classes   map[string]*state
	listeners []func(class string)
}

// NewStore returns a store in which every class is pending until a Controller has resolved it.
func NewStore(kube *kube.Client) *Store {
	return &Store{kube: kube, classes: map[string]*state{}}
}

// Get returns a class's status and, if that says Ready, what to launch from.
func (s *Store) Get(name string) (*Resolved, cloud.ClassStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, err := s.kube.ClassLister.Get(name)
	if err != nil {
		return nil, cloud.ClassStatus{Message: "it does not exist"}
	}
	status := cloud.ClassStatus{Exists: true, Generation: object.Generation}
	switch class := s.stateOf(object); {
	case object.DeletionTimestamp != nil:
		status.Message = "it is being deleted"
	case class == nil:
		status.Pending, status.Message = true, "it is being resolved"
	case !class.status.Ready:
		status = class.status
	case time.Now().Before(class.rejectedUntil):
		status.Message = class.rejection.message
	default:
		return class.resolved, class.status
	}
	return nil, status
}

// LastResolved returns what the class was last resolved to, or nil. Unlike Get it does not ask whether
// the class is ready or has changed since.
func (s *Store) LastResolved(name string) *Resolved {
	class, _ := s.latest(name)
	return class.resolved
}

// ExpiringReservations returns the IDs of the capacity blocks that some class selects and that are about to end.
func (s *Store) ExpiringReservations() sets.Set[string] {
	s.mu.Lock()
	defer s.mu.Unlock()
	expiring := sets.New[string]()
	for _, class := range s.classes {
		for _, reservation := range class.resources.reservations.value {
			if reservation.Expiring(time.Now()) {
				expiring.Insert(reservation.ID)
			}
		}
	}
	return expiring
}

// Warn puts a warning event on a class, if the store has it.
func (s *Store) Warn(name, reason, message string) {
	if class, found := s.latest(name); found {
		s.kube.Events.Event(class.object, corev1.EventTypeWarning, reason, message)
	}
}

// OnChange registers a listener, as cloud.Classes describes.
func (s *Store) OnChange(listener func(class string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener)
}

// Notify tells the listeners that a class may have changed, if the store has it. Listeners may call
// the provider, so the caller must hold no lock.
func (s *Store) Notify(name string) {
	if _, found := s.latest(name); found {
		s.callListeners(name)
	}
}

// NotifyAll is Notify for every class.
func (s *Store) NotifyAll() {
	s.mu.Lock()
	names := slices.Collect(maps.Keys(s.classes))
	s.mu.Unlock()
	for _, name := range names {
		s.callListeners(name)
	}
}

func (s *Store) callListeners(name string) {
	s.mu.Lock()
	listeners := s.listeners
	s.mu.Unlock()
	for _, listener := range listeners {
		listener(name)
	}
}

// stateOf returns nil unless the state is that of this very object and generation. The caller holds mu.
func (s *Store) stateOf(object *awsv1.EC2NodeClass) *state {
	if class := s.classes[object.Name]; class != nil && class.object.UID == object.UID && class.object.Generation == object.Generation {
		return class
	}
	return nil
}

// latest returns a copy of a class's state, whichever generation it is of.
func (s *Store) latest(name string) (state, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if class := s.classes[name]; class != nil {
		return *class, true
	}
	return state{}, false
}

// edit changes a class's state under the lock, and reports whether the store has the class.
func (s *Store) edit(name string, change func(*state)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	class := s.classes[name]
	if class != nil {
		change(class)
	}
	return class != nil
}

// beginSync returns a copy of the state for a sync to work on without the lock. The copy takes over
// a request for a recheck, so one that comes during the sync is left for the next.
func (s *Store) beginSync(object *awsv1.EC2NodeClass) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	working := state{backoff: api.NewBackoff()}
	if class := s.stateOf(object); class != nil {
		working = *class
		class.recheck = false
	}
	working.object = object
	return working
}

// endSync stores the outcome of a sync, and keeps what launches have written meanwhile. While a
// rejection lasts, it replaces a passed validation among the checks, and its time left is returned.
func (s *Store) endSync(next state, results checks) (status cloud.ClassStatus, rejectedFor time.Duration) {
	s.mu.Lock()
	old := cmp.Or(s.stateOf(next.object), &state{})
	next.rejection, next.rejectedUntil, next.recheck = old.rejection, old.rejectedUntil, old.recheck
	if next.improvesOn(old) {
		next.rejectedUntil = time.Time{}
	}
	if left := time.Until(next.rejectedUntil); left > 0 && results[awsv1.ConditionValidationSucceeded].status == metav1.ConditionTrue {
		results[awsv1.ConditionValidationSucceeded], rejectedFor = next.rejection, left
	}
	status = results.summarize(next.object)
	next.status = status
	changed := status != old.status || next.resolved != old.resolved || next.failing() != old.failing()
	s.classes[next.object.Name] = &next
	s.mu.Unlock()

	if changed {
		s.callListeners(next.object.Name)
	}
	return status, rejectedFor
}

func (s *Store) remove(name string) {
	s.mu.Lock()
	delete(s.classes, name)
	s.mu.Unlock()
	s.callListeners(name)
}
