package surge

import (
	"reflect"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

var (
	noon   = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	byApp  = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	byHash = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web", labelHash: "5d4f"}}
)

func replica(name string, ready corev1.ConditionStatus) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web", labelHash: "5d4f"}, Annotations: map[string]string{Annotation: "true"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-5d4f", Controller: new(true)}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
	}
}

func release(t *testing.T, pod *corev1.Pod, serving int, since time.Time) *corev1.Pod {
	t.Helper()
	released, err := Release(pod, serving, since, since.Add(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	return released
}

func TestReleaseIsStoredAsEveryReleaseReadsItAndCanBeUndone(t *testing.T) {
	pod := replica("a", corev1.ConditionTrue)
	released := release(t, pod, 1, noon)
	const stored = `{"hash":"5d4f","serving":1,"since":"2030-01-01T12:00:00Z","deadline":"2030-01-01T12:01:00Z"}`
	if got := released.Annotations["karpenter-scheduler/released.v1"]; got != stored {
		t.Errorf("the record is %s", got)
	}
	if released.Labels[labelHash] != "" || metav1.GetControllerOf(released) != nil || Owner(released) == nil {
		t.Errorf("the released pod is %+v", released.ObjectMeta)
	}
	set := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Selector: byHash}}
	for _, record := range []string{stored, "", "{}", "[1]", `{"hash":"!","serving":1}`} {
		released.Annotations[AnnotationReleased] = record
		if got := Restored(released); !reflect.DeepEqual(got, pod) {
			t.Errorf("from the record %q, the pod is restored as %+v", record, got.ObjectMeta)
		}
		if got := PutBack(released, set); !reflect.DeepEqual(got, pod) {
			t.Errorf("from the record %q, the pod is put back as %+v", record, got.ObjectMeta)
		}
	}
	for _, none := range []*appsv1.ReplicaSet{nil, {}, {Spec: appsv1.ReplicaSetSpec{Selector: byApp}}} {
		if got := PutBack(released, none); Released(got) || len(got.Labels) != 1 || metav1.GetControllerOf(got) != nil {
			t.Errorf("with the ReplicaSet %v, the pod is put back as %+v", none, got.ObjectMeta)
		}
	}
}

func TestAnnotationAloneReleasesNoPod(t *testing.T) {
	for name, change := range map[string]func(*corev1.Pod){
		"hash label": func(pod *corev1.Pod) { pod.Labels[labelHash] = "5d4f" },
		"controller": func(pod *corev1.Pod) { pod.OwnerReferences[0].Controller = new(true) },
		"no owner":   func(pod *corev1.Pod) { pod.OwnerReferences = nil },
		"other kind": func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" },
	} {
		pod := release(t, replica("a", corev1.ConditionTrue), 1, noon)
		if change(pod); Released(pod) || Restored(pod) != pod {
			t.Errorf("%s: the pod is taken for released", name)
		}
	}
}

func TestNoDeadlineIsFar(t *testing.T) {
	pod, err := Release(replica("a", corev1.ConditionTrue), 1, noon, noon.AddDate(900, 0, 0))
	if err != nil {
		t.Fatal(err)
	}
	if record, _ := RecordOf(pod); !record.Deadline.Equal(noon.Add(2 * time.Hour)) {
		t.Errorf("the deadline is %s", record.Deadline)
	}
}

func TestSuccessorsCoverTheEarliestReleasedFirst(t *testing.T) {
	set := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(3))}}
	// The third replica is broken, and stays so.
	broken, a, b := replica("broken", corev1.ConditionFalse), replica("z", corev1.ConditionTrue), replica("b", corev1.ConditionTrue)
	family := func(pods ...*corev1.Pod) ReplicaSetPods { return CountPods(set, append(pods, broken), noon) }
	a = release(t, a, family(a, b).Serving(), noon)
	next, last := replica("next", corev1.ConditionTrue), replica("last", corev1.ConditionTrue)
	if early, late := family(a, b).Serving(), family(a, b, next).Serving(); early != 2 || late != 2 {
		t.Fatalf("%d pods serve before the first successor and %d after, want 2", early, late)
	}
	stranger := replica("stranger", corev1.ConditionTrue)
	stranger.Namespace = "other"
	b = release(t, b, 2, noon.Add(time.Millisecond))
	for name, c := range map[string]struct {
		family       ReplicaSetPods
		wantA, wantB bool
	}{
		"no successor":            {family(a, b), false, false},
		"one":                     {family(a, b, next), true, false},
		"one, and the first gone": {family(b, next), true, false},
		"one that is a stranger":  {family(a, b, stranger), false, false},
		"both":                    {family(a, b, next, last), true, true},
	} {
		if gotA, gotB := c.family.CanEvict(a), c.family.CanEvict(b); gotA != c.wantA || gotB != c.wantB {
			t.Errorf("%s: covered are %t and %t", name, gotA, gotB)
		}
	}
}

func TestPodsOwnAnnotationWins(t *testing.T) {
	asking := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{Annotation: "true"}}}
	pod := replica("a", corev1.ConditionTrue)
	pod.Annotations[Annotation] = "false"
	if asked, err := Asked(pod, asking); asked || err != nil {
		t.Errorf("a pod that opts out: %t, %v", asked, err)
	}
	if asked, err := Asked(&corev1.Pod{}, asking); !asked || err != nil {
		t.Errorf("a pod that says nothing: %t, %v", asked, err)
	}
}

func TestCheck(t *testing.T) {
	claim := func(mode corev1.PersistentVolumeAccessMode) func(*Subject) {
		return func(s *Subject) {
			claims := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
			if mode != "" {
				_ = claims.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"},
					Spec: corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{mode}}})
			}
			s.VolumeClaims = corelisters.NewPersistentVolumeClaimLister(claims)
			s.Pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		}
	}
	apart := func(key string) func(*Subject) {
		return func(s *Subject) {
			s.Pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: byApp}}}}
		}
	}
	near := func(key, app, namespace string, change ...func(*corev1.PodAffinityTerm)) func(*Subject) {
		return func(s *Subject) {
			term := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}
			for _, change := range change {
				change(&term)
			}
			s.Pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}}
			s.Neighbours = []*corev1.Pod{s.Pod, {ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "cache-0", Labels: map[string]string{"app": "cache"}}}}
		}
	}
	const zone = corev1.LabelTopologyZone
	spread := func(when corev1.UnsatisfiableConstraintAction, keys ...string) func(*Subject) {
		return func(s *Subject) {
			s.Pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: when, LabelSelector: byApp, MatchLabelKeys: keys}}
		}
	}
	selected := func(service, pdb *metav1.LabelSelector) func(*Subject) {
		return func(s *Subject) {
			s.Services = []*corev1.Service{{Spec: corev1.ServiceSpec{Selector: service.MatchLabels}}}
			s.PDBs = []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: pdb}}}
		}
	}
	for name, c := range map[string]struct {
		change func(*Subject)
		want   string
	}{
		"plain":            {selected(byApp, byApp), ""},
		"StatefulSet":      {func(s *Subject) { s.Pod.OwnerReferences[0].Kind, s.Deployment = "StatefulSet", nil }, "never doubled"},
		"no Deployment":    {func(s *Subject) { s.Deployment = nil }, "no Deployment"},
		"adopted set":      {func(s *Subject) { s.ReplicaSet.Spec.Selector = byApp }, "does not select"},
		"named node":       {func(s *Subject) { s.Deployment.Spec.Template.Spec.NodeName = "a" }, "names a node"},
		"ReadWriteOnce":    {claim(corev1.ReadWriteOnce), "data is ReadWriteOnce"},
		"ReadWriteOncePod": {claim(corev1.ReadWriteOncePod), "data is ReadWriteOncePod"},
		"ReadWriteMany":    {claim(corev1.ReadWriteMany), ""},
		"missing claim":    {claim(""), "unknown"},
		"shared devices": {func(s *Subject) {
			s.Pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("model")}}
		}, "share ResourceClaim model"},
		"devices of its own": {func(s *Subject) {
			s.Pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("model")}}
		}, ""},
		"inline disk": {func(s *Subject) {
			s.Pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}}}}
		}, "one node has at a time"},
		"tolerates all":       {func(s *Subject) { s.Pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }, "tolerates"},
		"one to a node":       {apart(corev1.LabelHostname), ""},
		"one to a zone":       {apart(corev1.LabelTopologyZone), "anti-affinity"},
		"partner by hostname": {near(corev1.LabelHostname, "db", ""), "needs a partner"},
		"near its own kind":   {near(zone, "web", ""), "its own kind"},
		"partner leaves too":  {near(zone, "cache", ""), "cache-0, which leaves"},
		"partner elsewhere":   {near(zone, "db", ""), ""},
		"namesake of partner": {near(zone, "cache", "other"), ""},
		"named namespace":     {near(zone, "cache", "other", func(term *corev1.PodAffinityTerm) { term.Namespaces = []string{"other"} }), "other/cache-0"},
		"any namespace":       {near(zone, "cache", "other", func(term *corev1.PodAffinityTerm) { term.NamespaceSelector = &metav1.LabelSelector{} }), "other/cache-0"},
		"slow to be ready":    {func(s *Subject) { s.Deployment.Spec.MinReadySeconds = 3601 }, "minReadySeconds"},
		"hard spread":         {spread(corev1.DoNotSchedule), "matchLabelKeys"},
		"hard spread by hash": {spread(corev1.DoNotSchedule, labelHash), ""},
		"soft spread":         {spread(corev1.ScheduleAnyway), ""},
		"Service by hash":     {selected(byHash, byApp), "Service"},
		"budget by hash":      {selected(byApp, byHash), "PodDisruptionBudget"},
	} {
		s := Subject{Pod: replica("a", corev1.ConditionTrue), Deployment: &appsv1.Deployment{}, ReplicaSet: &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Selector: byHash}}}
		c.change(&s)
		if err := Check(s); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
