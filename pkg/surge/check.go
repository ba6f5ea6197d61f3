package surge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	defaultTimeout, maxTimeout = 10 * time.Minute, time.Hour
	maxMinReady                = time.Hour
	// MaxWait bounds every surge, whatever its pod and its Deployment say.
	MaxWait = maxTimeout + maxMinReady
)

// Asked reports whether a pod opts in. Its own annotation wins over that of its Deployment, which may be nil.
func Asked(pod *corev1.Pod, deployment *appsv1.Deployment) (bool, error) {
	value, set := pod.Annotations[Annotation]
	if !set && deployment != nil {
		value, set = deployment.Annotations[Annotation]
	}
	if set && value != "true" && value != "false" {
		return false, fmt.Errorf("%s: %.64q is neither \"true\" nor \"false\"", Annotation, value)
	}
	return value == "true", nil
}

// Timeout is how long a successor has to become available: as long as the Deployment gives a step of a rollout.
func Timeout(deployment *appsv1.Deployment) time.Duration {
	timeout := defaultTimeout
	if seconds := deployment.Spec.ProgressDeadlineSeconds; seconds != nil {
		timeout = time.Duration(*seconds) * time.Second
	}
	return min(timeout, maxTimeout+minReady(deployment), MaxWait)
}

func minReady(deployment *appsv1.Deployment) time.Duration {
	return time.Duration(deployment.Spec.MinReadySeconds) * time.Second
}

// Starting reports whether a pod may be a successor that does not serve yet, which is deleted if its
// surge is given up. It goes by the annotations that a Deployment copies to its ReplicaSet, which may be nil.
func Starting(pod *corev1.Pod, set *appsv1.ReplicaSet) bool {
	if set == nil || Ready(pod) || Released(pod) {
		return false
	}
	asked, _ := Asked(pod, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Annotations: set.Annotations}})
	return asked
}

// Subject is a pod and what surrounds it. All but the pod may be nil.
type Subject struct {
	Pod *corev1.Pod
	// Deployment is nil if the pod belongs to none.
	Deployment   *appsv1.Deployment
	ReplicaSet   *appsv1.ReplicaSet
	VolumeClaims corelisters.PersistentVolumeClaimLister
	Services     []*corev1.Service
	PDBs         []*policyv1.PodDisruptionBudget
	// Neighbours are the pods on its node.
	Neighbours []*corev1.Pod
}

// Check says why a pod must not, or could not, run beside its successor, if that is so.
func Check(s Subject) error {
	if err := s.checkOwner(); err != nil {
		return err
	}
	released := labels.Set(maps.Clone(s.Pod.Labels))
	delete(released, labelHash)
	return cmp.Or(s.checkVolumes(), s.checkDevices(), s.checkPlacement(released), s.checkAffinity(), s.checkSelectors(released))
}

func (s Subject) checkOwner() error {
	switch owner := metav1.GetControllerOfNoCopy(s.Pod); {
	case owner != nil && owner.Kind == "StatefulSet":
		return errors.New("a StatefulSet's pod is never doubled")
	case s.Deployment == nil:
		return errors.New("it belongs to no Deployment")
	case s.Deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return fmt.Errorf("the strategy of Deployment %s is Recreate, so its pods are never doubled", s.Deployment.Name)
	case s.Deployment.Spec.Template.Spec.NodeName != "":
		return fmt.Errorf("the template of Deployment %s names a node", s.Deployment.Name)
	case minReady(s.Deployment) > maxMinReady:
		return fmt.Errorf("the minReadySeconds of Deployment %s is over %.0f", s.Deployment.Name, maxMinReady.Seconds())
	case s.ReplicaSet != nil && (s.ReplicaSet.Spec.Selector == nil || s.ReplicaSet.Spec.Selector.MatchLabels[labelHash] == "" || s.Pod.Labels[labelHash] == ""):
		return fmt.Errorf("ReplicaSet %s does not select it by the label %s", s.ReplicaSet.Name, labelHash)
	}
	return nil
}

func (s Subject) checkVolumes() error {
	for i := range s.Pod.Spec.Volumes {
		v := &s.Pod.Spec.Volumes[i]
		if isDisk(&v.VolumeSource) {
			return fmt.Errorf("volume %s is a disk that one node has at a time", v.Name)
		}
		if v.PersistentVolumeClaim == nil {
			continue
		}
		name := v.PersistentVolumeClaim.ClaimName
		if s.VolumeClaims == nil {
			return fmt.Errorf("the access modes of PersistentVolumeClaim %s are unknown", name)
		}
		claim, err := s.VolumeClaims.PersistentVolumeClaims(s.Pod.Namespace).Get(name)
		if err != nil {
			return fmt.Errorf("the access modes of PersistentVolumeClaim %s are unknown: %w", name, err)
		}
		for _, mode := range claim.Spec.AccessModes {
			if mode == corev1.ReadWriteOnce || mode == corev1.ReadWriteOncePod {
				return fmt.Errorf("PersistentVolumeClaim %s is %s", name, mode)
			}
		}
	}
	return nil
}

func (s Subject) checkDevices() error {
	for _, claim := range s.Pod.Spec.ResourceClaims {
		if name := claim.ResourceClaimName; name != nil {
			return fmt.Errorf("its successor would share ResourceClaim %s, whose devices stay where they are", *name)
		}
	}
	return nil
}

func isDisk(v *corev1.VolumeSource) bool {
	return v.AWSElasticBlockStore != nil || v.ISCSI != nil || v.FC != nil || v.RBD != nil || v.PortworxVolume != nil
}

// checkPlacement refuses what would keep the successor from its slot, which was planned as though
// the pod were gone. Rules about one node do not, since the slot is on another.
func (s Subject) checkPlacement(released labels.Set) error {
	spec := &s.Pod.Spec
	if cluster.ToleratesDisruption(s.Pod) {
		return fmt.Errorf("it tolerates the taint %s, so its successor could come to the same node", karpv1.TaintDisrupted.Key)
	}
	if spec.Affinity != nil && spec.Affinity.PodAntiAffinity != nil {
		for _, term := range spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if term.TopologyKey != corev1.LabelHostname && s.mayMatch(term, s.Pod) {
				return fmt.Errorf("its required anti-affinity would keep its successor out of its %s", term.TopologyKey)
			}
		}
	}
	for _, c := range spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule && c.TopologyKey != corev1.LabelHostname &&
			selects(c.LabelSelector, released) && !slices.Contains(c.MatchLabelKeys, labelHash) {
			return fmt.Errorf("its spread over %s would count it against its successor; add %s to the constraint's matchLabelKeys", c.TopologyKey, labelHash)
		}
	}
	return nil
}

// checkAffinity refuses a pod whose successor may need a partner that moves only once the surge is over.
func (s Subject) checkAffinity() error {
	affinity := s.Pod.Spec.Affinity
	if affinity == nil || affinity.PodAffinity == nil {
		return nil
	}
	for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		if term.TopologyKey == corev1.LabelHostname {
			return errors.New("its required pod affinity needs a partner on its successor's node")
		}
		if s.mayMatch(term, s.Pod) {
			return fmt.Errorf("its required pod affinity to its own kind would tie its successor to its %s", term.TopologyKey)
		}
		var partners []string
		for _, other := range s.Neighbours {
			if s.mayMatch(term, other) {
				partners = append(partners, other.Namespace+"/"+other.Name)
			}
		}
		if len(partners) > 0 {
			return fmt.Errorf("its required pod affinity is to pod %s, which leaves the node with it", slices.Min(partners))
		}
	}
	return nil
}

// mayMatch takes a namespaceSelector of one of the pod's terms to select every namespace.
func (s Subject) mayMatch(term corev1.PodAffinityTerm, other *corev1.Pod) bool {
	inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
		len(term.Namespaces) == 0 && other.Namespace == s.Pod.Namespace
	return inScope && selects(term.LabelSelector, other.Labels)
}

func (s Subject) checkSelectors(released labels.Set) error {
	var losses []string
	for _, service := range s.Services {
		if _, byHash := service.Spec.Selector[labelHash]; byHash && service.Namespace == s.Pod.Namespace &&
			labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(s.Pod.Labels)) {
			losses = append(losses, "Service "+service.Name)
		}
	}
	for _, pdb := range s.PDBs {
		if pdb.Namespace == s.Pod.Namespace && selects(pdb.Spec.Selector, s.Pod.Labels) && !selects(pdb.Spec.Selector, released) {
			losses = append(losses, "PodDisruptionBudget "+pdb.Name)
		}
	}
	if len(losses) > 0 {
		return fmt.Errorf("%s selects it by the label %s, which a surge removes", slices.Min(losses), labelHash)
	}
	return nil
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}
