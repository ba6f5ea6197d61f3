package aws

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func requires(key string, values ...string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func ofType(names ...string) karpv1.Requirement {
	return requires(corev1.LabelInstanceTypeStable, names...)
}
func inZone(names ...string) karpv1.Requirement { return requires(corev1.LabelTopologyZone, names...) }

var (
	onDemand = requires(karpv1.LabelCapacityType, karpv1.CapacityTypeOnDemand)
	spot     = requires(karpv1.LabelCapacityType, karpv1.CapacityTypeSpot)
)

func (w *world) newClaim(requirements ...karpv1.Requirement) *karpv1.NodeClaim {
	w.serial++
	name := fmt.Sprintf("general-%d", w.serial)
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.Now(), Labels: map[string]string{karpv1.LabelNodePool: "general"}},
		Spec: karpv1.NodeClaimSpec{
			NodeClassRef: karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"},
			Requirements: requirements,
		},
	}
}

func (w *world) addPool(requirements ...karpv1.Requirement) {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "general"}}
	pool.Spec.Template.Spec.NodeClassRef, pool.Spec.Template.Spec.Requirements = w.newClaim().Spec.NodeClassRef, requirements
	_, err := w.api.KarpenterV1().NodePools().Create(w.Context(), pool, metav1.CreateOptions{})
	w.must(err)
	w.wait()
}

func (w *world) create(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	claim, err := w.api.KarpenterV1().NodeClaims().Create(w.Context(), claim, metav1.CreateOptions{})
	w.must(err)
	return claim
}

func (w *world) claim(requirements ...karpv1.Requirement) *karpv1.NodeClaim {
	return w.create(w.newClaim(requirements...))
}

func (w *world) batch(count int, requirements ...karpv1.Requirement) []*karpv1.NodeClaim {
	claims := make([]*karpv1.NodeClaim, count)
	for i := range claims {
		claims[i] = w.claim(requirements...)
	}
	return claims
}

func (w *world) stored(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	claim, err := w.api.KarpenterV1().NodeClaims().Get(w.Context(), claim.Name, metav1.GetOptions{})
	w.must(err)
	return claim
}

func (w *world) edit(claim *karpv1.NodeClaim, change func(*karpv1.NodeClaim)) *karpv1.NodeClaim {
	claim = w.stored(claim)
	change(claim)
	claim, err := w.api.KarpenterV1().NodeClaims().Update(w.Context(), claim, metav1.UpdateOptions{})
	w.must(err)
	w.wait()
	return claim
}

func (w *world) remove(claim *karpv1.NodeClaim) {
	w.must(w.api.KarpenterV1().NodeClaims().Delete(w.Context(), claim.Name, metav1.DeleteOptions{}))
	w.wait()
}

// answer is what Launch returned.
type answer struct {
	*cloud.Launched
	err error
}

// launchAll calls Launch once for each claim, all at once, and records nothing.
func (w *world) launchAll(claims ...*karpv1.NodeClaim) []answer {
	answers := make([]answer, len(claims))
	var running sync.WaitGroup
	for i, claim := range claims {
		claim = w.stored(claim)
		running.Go(func() { answers[i].Launched, answers[i].err = w.Launch(w.process, claim, w.layerOf(claim)) })
	}
	running.Wait()
	return answers
}

// record does what the lifecycle loop does with an answer.
func (w *world) record(claim *karpv1.NodeClaim, a answer) *karpv1.NodeClaim {
	w.Helper()
	w.must(a.err)
	return w.edit(claim, func(claim *karpv1.NodeClaim) {
		claim.Labels, claim.Annotations = labels.Merge(claim.Labels, a.Labels), labels.Merge(claim.Annotations, a.Annotations)
		claim.Status = karpv1.NodeClaimStatus{ProviderID: a.ProviderID, ImageID: a.ImageID, Capacity: a.Capacity, Allocatable: a.Allocatable}
		condition.SetTrue(claim, karpv1.ConditionLaunched, time.Now())
	})
}

func (w *world) launch(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	w.Helper()
	return w.record(claim, w.launchAll(claim)[0])
}

// node launches a new claim.
func (w *world) node(requirements ...karpv1.Requirement) *karpv1.NodeClaim {
	w.Helper()
	return w.launch(w.claim(requirements...))
}

func (w *world) instanceOf(claim *karpv1.NodeClaim) awssim.Instance {
	w.Helper()
	instance, found := w.sim.Instance(cloud.InstanceID(claim.Status.ProviderID))
	w.check(found, "claim %s has no instance", claim.Name)
	return instance
}
