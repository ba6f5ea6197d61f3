package memapi

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

func (s *Server) delete(asked request, options *metav1.DeleteOptions) (Object, error) {
	current, err := s.get(asked.resource, asked.key)
	if err != nil {
		return nil, err
	}
	if err := checkPreconditions(asked, current, options.Preconditions); err != nil || len(options.DryRun) > 0 {
		return current, err
	}
	asked.observe(asked.Context(), Write{Resource: asked.name.Resource, Old: current})

	s.mu.Lock()
	defer s.mu.Unlock()
	if current, err = asked.get(asked.key); err == nil {
		err = checkPreconditions(asked, current, options.Preconditions)
	}
	if err != nil {
		return nil, err
	}
	return s.markDeleted(asked.resource, current, options.GracePeriodSeconds), nil
}

func (s *Server) deleteSelected(asked request) error {
	wanted, err := selectionOf(asked)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range asked.selected(wanted) {
		s.markDeleted(asked.resource, object, nil)
	}
	return nil
}

func checkPreconditions(asked request, object Object, wanted *metav1.Preconditions) error {
	if wanted == nil || ptr.Deref(wanted.UID, object.GetUID()) == object.GetUID() && ptr.Deref(wanted.ResourceVersion, object.GetResourceVersion()) == object.GetResourceVersion() {
		return nil
	}
	return apierrors.NewConflict(asked.name.GroupResource(), asked.key.Name, errors.New("a precondition failed"))
}

// markDeleted begins an object's deletion, or shortens its grace period. Only a pod that may be running has one.
func (s *Server) markDeleted(r *resource, object Object, gracePeriod *int64) Object {
	var seconds int64
	if pod, is := object.(*corev1.Pod); is && pod.Spec.NodeName != "" && !podutil.IsPodTerminal(pod) {
		seconds = ptr.Deref(gracePeriod, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0))
	}
	began := time.Now().Truncate(time.Second)
	if deadline := object.GetDeletionTimestamp(); deadline != nil {
		earlier := *object.GetDeletionGracePeriodSeconds()
		if seconds >= earlier {
			return object
		}
		began = deadline.Add(-time.Duration(earlier) * time.Second)
	}
	object = clone(object)
	object.SetDeletionTimestamp(new(metav1.NewTime(began.Add(time.Duration(seconds) * time.Second))))
	object.SetDeletionGracePeriodSeconds(&seconds)
	object.SetGeneration(object.GetGeneration() + 1)
	s.store(r, object)
	return object
}

func isFinallyDeleted(object Object) bool {
	return object.GetDeletionTimestamp() != nil && *object.GetDeletionGracePeriodSeconds() == 0 && len(object.GetFinalizers()) == 0
}

// deleteOrphans is the garbage collector, with background deletion.
func (s *Server) deleteOrphans() {
	for _, r := range s.resources {
		for _, object := range r.objects {
			s.deleteIfOrphaned(r, object)
		}
	}
}

func (s *Server) deleteIfOrphaned(r *resource, object Object) {
	owners := object.GetOwnerReferences()
	if len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return s.live.Has(owner.UID) }) &&
		r.objects[cache.MetaObjectToName(object)] == object {
		s.markDeleted(r, object, nil)
	}
}
