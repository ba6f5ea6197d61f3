package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	autoscalerv1 "k8s.io/api/autoscaling/v1"
	autoscalerv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/kubernetes/pkg/capabilities"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
)

const maxListDepth = 10

// loader takes in objects one by one, in any order, and then resolves what they say of each other.
type loader struct {
	set         *Set
	diagnostics diagnostics
	admission   admission
	workloads   []*workload
	requests    []pendingRequest
	autoscalers []autoscaler
	// sources are in the order in which their objects were first met. seen has the same by identity.
	sources        []*source
	seen           map[identity]*source
	aliasBytesLeft int
	// namespace is for the objects that state none.
	namespace string
	// exportedIn has the namespaces of the exported objects of each kind and name, replaced ones included.
	exportedIn map[identity][]string
	// objects counts all that were met, and generated those that were given a name.
	objects, generated int
}

type identity struct{ kind, namespace, name string }

// header is what is read of an object before its kind is known.
type header struct {
	metav1.TypeMeta `json:",inline"`

	Metadata struct {
		Name         string `json:"name"`
		GenerateName string `json:"generateName"`
		Namespace    string `json:"namespace"`
		Annotations  struct {
			HelmHook string `json:"helm.sh/hook"`
		} `json:"annotations"`
		// Only an object that was exported from a cluster has these.
		UID               string `json:"uid"`
		ResourceVersion   string `json:"resourceVersion"`
		CreationTimestamp string `json:"creationTimestamp"`
	} `json:"metadata"`
	Items json.RawMessage `json:"items"`
}

func newLoader(namespace string) *loader {
	// Validation reads this setting of the process. Every EKS API server runs with --allow-privileged.
	capabilities.Setup(true, 0)
	return &loader{
		set:            &Set{templates: map[identity]runtime.Object{}},
		diagnostics:    diagnostics{byText: map[string]*note{}},
		admission:      newAdmission(),
		seen:           map[identity]*source{},
		aliasBytesLeft: maxAliasBytes,
		namespace:      namespace,
		exportedIn:     map[identity][]string{},
	}
}

func (l *loader) addFile(f file) {
	before := l.objects
	for doc, err := range f.documents(&l.aliasBytesLeft) {
		if err != nil {
			l.diagnostics.fail(origin{place: f.name}, err)
		}
		if err != nil || l.diagnostics.full() {
			return
		}
		l.add(origin{place: fmt.Sprintf("%s:%d", f.name, doc.Line), file: f.name, argument: f.argument}, doc.JSON, metav1.TypeMeta{}, 0)
	}
	if l.objects == before {
		l.diagnostics.notef(origin{place: f.name}, "holds no objects")
	}
}

// add takes in an object or a list. Items of a typed list, such as a PodList, may leave their type implied.
func (l *loader) add(where origin, data []byte, implied metav1.TypeMeta, depth int) {
	at := where
	switch {
	case bytes.Equal(data, []byte("null")) || bytes.Equal(data, []byte("{}")):
		return
	case data[0] == '[':
		l.addItems(where, data, implied, depth)
		return
	case data[0] != '{':
		l.diagnostics.fail(at, fmt.Errorf("expected an object with apiVersion and kind, found %s", data))
		return
	}
	head := header{TypeMeta: implied}
	err := decode.Loosely(data, &head)
	at.kind, at.namespace, at.name = head.Kind, head.Metadata.Namespace, head.Metadata.Name
	itemKind, isList := strings.CutSuffix(head.Kind, "List")
	switch {
	case err != nil:
	case isList && head.Items != nil:
		implied = metav1.TypeMeta{}
		if itemKind != "" {
			implied = metav1.TypeMeta{APIVersion: head.APIVersion, Kind: itemKind}
		}
		l.addItems(where, head.Items, implied, depth)
	case head.Kind == "":
		err = field.Required(field.NewPath("kind"), "each document must be a whole object, with apiVersion and kind")
	case head.APIVersion == "":
		err = field.Required(field.NewPath("apiVersion"), "")
	default:
		l.objects++
		err = l.addObject(&at, head, data)
	}
	if err != nil {
		l.diagnostics.fail(at, err)
	}
}

func (l *loader) addItems(where origin, data []byte, implied metav1.TypeMeta, depth int) {
	var items []json.RawMessage
	switch {
	case depth == maxListDepth:
		l.diagnostics.fail(where, fmt.Errorf("lists are nested more than %d deep", maxListDepth))
	case json.Unmarshal(data, &items) != nil:
		l.diagnostics.fail(where, errors.New("items: must be a list"))
	}
	for i := 0; i < len(items) && !l.diagnostics.full(); i++ {
		item := where
		item.place = fmt.Sprintf("%s: items[%d]", where.place, i)
		l.add(item, items[i], implied, depth+1)
	}
}

// addObject completes the object's origin with the defaults for its namespace and name.
func (l *loader) addObject(at *origin, head header, data []byte) error {
	version, err := schema.ParseGroupVersion(head.APIVersion)
	if err != nil {
		return field.Invalid(field.NewPath("apiVersion"), head.APIVersion, "must be a version or group/version")
	}
	// Skipping it as some other kind would give a plan that lacks a workload.
	if len(validation.IsDNS1035Label(strings.ToLower(head.Kind))) > 0 {
		return field.Invalid(field.NewPath("kind"), head.Kind, "must be a name such as Deployment, without spaces or punctuation")
	}
	known, err := findKind(version.WithKind(head.Kind))
	if errors.Is(err, errOtherKind) {
		l.diagnostics.notef(*at, "skipped: a plan does not read the kind %s of %s", head.Kind, head.APIVersion)
		return nil
	}
	if err != nil {
		return err
	}

	at.namespace = ""
	if known.namespaced {
		at.namespace = cmp.Or(head.Metadata.Namespace, l.namespace)
	}
	if at.name == "" && head.Metadata.GenerateName != "" {
		at.name = fmt.Sprintf("%.*s%05d", names.MaxGeneratedNameLength, head.Metadata.GenerateName, l.generated)
		l.generated++
	}
	meta := head.Metadata
	return l.addSource(source{
		at: *at, kind: known, data: data, helmHook: meta.Annotations.HelmHook,
		exported:         meta.UID+meta.ResourceVersion+meta.CreationTimestamp != "",
		namespaceAssumed: known.namespaced && meta.Namespace == "",
	})
}

func (l *loader) keep(s *source, object runtime.Object) error {
	at := s.at
	switch o := object.(type) {
	case *karpv1.NodePool:
		l.set.NodePools = append(l.set.NodePools, o)
		for _, err := range o.ValidateBudgets() {
			l.diagnostics.notef(at, "%v; the pool would launch nodes but never disrupt them", err)
		}
		for _, err := range slices.Concat(o.ValidateLimits(), o.ValidateDefaultSpread()) {
			l.diagnostics.notef(at, "%v, so it is ignored", err)
		}
		return joined(o.Validate())
	case *v1alpha1.NodeOverlay:
		l.set.NodeOverlays = append(l.set.NodeOverlays, o)
		return joined(o.Validate())
	case *autoscalingv1beta1.CapacityBuffer:
		l.set.CapacityBuffers = append(l.set.CapacityBuffers, o)
	case *autoscalingv1.ProvisioningRequest:
		l.requests = append(l.requests, pendingRequest{at, o})
	case *coscheduling.PodGroup:
		l.addGang(gang.FromCoscheduling(o))
	case *schedulingv1beta1.PodGroup:
		return l.addKubernetesGang(o)
	case *autoscalerv1.HorizontalPodAutoscaler:
		target := o.Spec.ScaleTargetRef
		l.autoscalers = append(l.autoscalers, autoscaler{at, reference{target.APIVersion, target.Kind, target.Name}, int(*o.Spec.MinReplicas), int(o.Spec.MaxReplicas)})
	case *autoscalerv2.HorizontalPodAutoscaler:
		target := o.Spec.ScaleTargetRef
		l.autoscalers = append(l.autoscalers, autoscaler{at, reference{target.APIVersion, target.Kind, target.Name}, int(*o.Spec.MinReplicas), int(o.Spec.MaxReplicas)})
	case *corev1.PodTemplate:
		l.set.templates[identity{at.kind, at.namespace, at.name}] = o
	case *karpv1.NodeClaim:
		l.diagnostics.notef(at, "skipped: a plan starts from a cluster without nodes")
	case *awsv1.EC2NodeClass:
		l.set.NodeClasses = append(l.set.NodeClasses, o)
	case *corev1.Namespace:
		l.set.Namespaces = append(l.set.Namespaces, o)
	case *corev1.PersistentVolume:
		l.set.PersistentVolumes = append(l.set.PersistentVolumes, o)
	case *corev1.PersistentVolumeClaim:
		l.set.PersistentVolumeClaims = append(l.set.PersistentVolumeClaims, o)
	case *storagev1.StorageClass:
		l.set.StorageClasses = append(l.set.StorageClasses, o)
	case *schedulingv1.PriorityClass:
		return l.admission.addPriorityClass(o)
	case *nodev1.RuntimeClass:
		l.admission.runtimeClasses[o.Name] = o
	default:
		if l.keepDevices(object) {
			return nil
		}
		if at.kind == kindDeployment || at.kind == kindStatefulSet || at.kind == kindReplicaSet {
			// Making pods of it changes its template.
			l.set.templates[identity{at.kind, at.namespace, at.name}] = object.DeepCopyObject()
		}
		w := newWorkload(at, object)
		if s.awaitsHelm() {
			w.idle = "Helm creates it only for a test, a deletion or a rollback"
		}
		l.workloads = append(l.workloads, w)
	}
	return nil
}

func joined(invalid field.ErrorList) error {
	var errs []error
	for _, err := range invalid {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// warnings turns the API server's warnings about an object into notes.
type warnings struct {
	diagnostics *diagnostics
	at          origin
}

func (w warnings) AddWarning(_, text string) { w.diagnostics.notef(w.at, "%s", text) }
