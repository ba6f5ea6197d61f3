package manifest

import (
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// workload is a source of pods that differ only in what follows from their index.
type workload struct {
	at       origin
	template *corev1.Pod
	replicas int
	// Pods are named prefix-first and up. A bare Pod has no prefix.
	prefix string
	first  int
	// indexLabel and nameLabel, if set, are labels that hold each pod's index and name.
	indexLabel, nameLabel string
	claimTemplates        []corev1.PersistentVolumeClaim

	// daemonSet is set if the workload is one. It has no replicas.
	daemonSet *appsv1.DaemonSet
	// controller is the owner of the object itself.
	controller *metav1.OwnerReference
	// selector, if set, finds the workload's pods where they have lost their owner.
	selector *metav1.LabelSelector
	// rollout is set if the workload is one. It has no template until its workloadRef is resolved.
	rollout *rollout
	// runs is how many of a CronJob's Jobs run at once, unless the input has more.
	runs int
	// running is set for a Pod that had a node in the cluster from which it was exported.
	running bool
	// idle says why the object wants no pods, if that is worth a note.
	idle string

	// For messages: the field behind replicas, and the path from the object to a pod's fields.
	countField, templatePath string
}

func newWorkload(at origin, object runtime.Object) *workload {
	w := &workload{at: at, prefix: at.name, countField: "spec.replicas", templatePath: "spec.template."}
	switch o := object.(type) {
	case *appsv1.Deployment:
		w.setRevisionTemplate(o.Spec.Template, o.UID, appsv1.DefaultDeploymentUniqueLabelKey)
		w.replicas, w.selector = int(*o.Spec.Replicas), o.Spec.Selector
	case *rollout:
		w.fromRollout(o)
	case *corev1.ReplicationController:
		w.setTemplate(*o.Spec.Template, o, o.GroupVersionKind())
		w.replicas, w.selector = int(*o.Spec.Replicas), &metav1.LabelSelector{MatchLabels: o.Spec.Selector}
	case *appsv1.ReplicaSet:
		w.setTemplate(o.Spec.Template, o, o.GroupVersionKind())
		w.replicas, w.selector, w.controller = int(*o.Spec.Replicas), o.Spec.Selector, metav1.GetControllerOf(o)
	case *appsv1.StatefulSet:
		w.fromStatefulSet(o)
	case *appsv1.DaemonSet:
		w.setTemplate(o.Spec.Template, o, o.GroupVersionKind())
		metav1.SetMetaDataLabel(&w.template.ObjectMeta, appsv1.ControllerRevisionHashLabelKey, revision(at))
		daemonutil.AddOrUpdateDaemonPodTolerations(&w.template.Spec)
		w.daemonSet, w.selector = o, o.Spec.Selector
	case *batchv1.Job:
		w.fromJob(o)
	case *batchv1.CronJob:
		w.fromCronJob(o)
	case *corev1.Pod:
		w.fromPod(o)
	}
	return w
}

// revision stands in for the hash of a template. There is only ever one revision, so all that
// matters is that it differs between workloads.
func revision(at origin) string { return string(uidOf(at.kind, at.namespace, at.name)[:8]) }

func (w *workload) setTemplate(template corev1.PodTemplateSpec, owner metav1.Object, ownerKind schema.GroupVersionKind) {
	w.template = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            w.at.name,
			Namespace:       w.at.namespace,
			UID:             uidOf("pods of "+w.at.kind, w.at.namespace, w.at.name),
			Labels:          template.Labels,
			Annotations:     template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, ownerKind)},
		},
		Spec: template.Spec,
	}
}

// setRevisionTemplate is setTemplate for a workload that makes a ReplicaSet for each revision, and labels the pods with it.
func (w *workload) setRevisionTemplate(template corev1.PodTemplateSpec, uid types.UID, revisionLabel string) {
	replicaSet := &metav1.ObjectMeta{Name: w.at.name + "-" + revision(w.at), UID: uidOf(kindReplicaSet, w.at.namespace, string(uid))}
	w.setTemplate(template, replicaSet, appsv1.SchemeGroupVersion.WithKind(kindReplicaSet))
	metav1.SetMetaDataLabel(&w.template.ObjectMeta, revisionLabel, revision(w.at))
}

func (w *workload) fromStatefulSet(set *appsv1.StatefulSet) {
	w.setTemplate(set.Spec.Template, set, set.GroupVersionKind())
	metav1.SetMetaDataLabel(&w.template.ObjectMeta, appsv1.ControllerRevisionHashLabelKey, revision(w.at))
	w.replicas, w.selector = int(*set.Spec.Replicas), set.Spec.Selector
	w.first = int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	w.indexLabel, w.nameLabel = appsv1.PodIndexLabel, appsv1.StatefulSetPodNameLabel
	w.claimTemplates = set.Spec.VolumeClaimTemplates

	// Each claim template takes the place of any volume of its name. They go last, where pod finds them.
	volumes := slices.DeleteFunc(w.template.Spec.Volumes, func(volume corev1.Volume) bool {
		return slices.ContainsFunc(w.claimTemplates, func(claim corev1.PersistentVolumeClaim) bool { return claim.Name == volume.Name })
	})
	w.template.Spec.Volumes = w.appendClaimVolumes(volumes, w.podName(0))
}

func (w *workload) appendClaimVolumes(volumes []corev1.Volume, podName string) []corev1.Volume {
	for _, claim := range w.claimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + podName}
		volumes = append(volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return volumes
}

func (w *workload) fromJob(job *batchv1.Job) {
	w.setTemplate(job.Spec.Template, job, job.GroupVersionKind())
	w.countField, w.selector, w.controller = "spec.parallelism", job.Spec.Selector, metav1.GetControllerOf(job)
	w.replicas = int(*job.Spec.Parallelism)
	if completions := job.Spec.Completions; completions != nil {
		w.replicas = max(0, min(w.replicas, int(*completions)-int(job.Status.Succeeded)))
	}
	if *job.Spec.CompletionMode == batchv1.IndexedCompletion {
		w.indexLabel = batchv1.JobCompletionIndexAnnotation
	}
	if *job.Spec.Suspend {
		w.idle = "the Job is suspended"
	}
	for _, condition := range job.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && (condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed) {
			w.idle = "the Job has finished"
		}
	}
}

func (w *workload) fromCronJob(cron *batchv1.CronJob) {
	job := &batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: kindJob},
		ObjectMeta: metav1.ObjectMeta{Name: cron.Name + "-" + revision(w.at), UID: uidOf(kindJob, cron.Namespace, string(cron.UID))},
		Spec:       cron.Spec.JobTemplate.Spec,
	}
	legacyscheme.Scheme.Default(job)
	// Kueue has Jobs start suspended. Only the CronJob's own field says that none will run.
	job.Spec.Suspend = new(false)
	w.fromJob(job)
	for key, value := range map[string]string{
		batchv1.JobNameLabel: job.Name, "job-name": job.Name, batchv1.ControllerUidLabel: string(job.UID), "controller-uid": string(job.UID),
	} {
		metav1.SetMetaDataLabel(&w.template.ObjectMeta, key, value)
	}
	w.countField, w.templatePath = "spec.jobTemplate.spec.parallelism", "spec.jobTemplate.spec.template."
	if !*cron.Spec.Suspend {
		w.runs = 1
	}
}

func (w *workload) fromPod(pod *corev1.Pod) {
	w.template, w.replicas, w.controller = pod, 1, metav1.GetControllerOf(pod)
	w.prefix, w.countField, w.templatePath = "", "metadata.name", ""
	_, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]
	switch {
	case pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		w.idle = "the pod has finished or is being deleted"
	case mirrored || w.controller != nil && w.controller.Kind == kindNode:
		w.idle = "a static pod belongs to its node"
	case surge.Released(pod):
		w.idle = "the pod is being replaced in a surge, and its successor is counted instead"
	}
	// A pod that someone wrote with a nodeName bypasses every scheduler, and keeps it.
	if exported := !pod.CreationTimestamp.IsZero() || pod.Status.Phase != "" || w.controller != nil; exported && pod.Spec.NodeName != "" {
		w.running, pod.Spec.NodeName = true, ""
	}
	pod.UID = uidOf(kindPod, pod.Namespace, pod.Name)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
}

// becomeDaemonSet makes a Pod stand for its DaemonSet. The controller has replaced the node affinity that
// the template requires by one for a single node, so that is lost.
func (w *workload) becomeDaemonSet() {
	w.daemonSet, w.replicas = &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: w.at.namespace, Name: w.controller.Name, UID: w.controller.UID}}, 0
	if affinity := w.template.Spec.Affinity; affinity != nil {
		affinity.NodeAffinity = nil
	}
}

func (w *workload) podName(i int) string {
	if w.prefix == "" {
		return w.at.name
	}
	return w.prefix + "-" + strconv.Itoa(w.first+i)
}

func (w *workload) podUID(i int) types.UID {
	return w.template.UID + "-" + types.UID(strconv.Itoa(i))
}

// pod returns the workload's i-th pod.
func (w *workload) pod(i int) *corev1.Pod {
	pod := *w.template
	pod.Name, pod.UID = w.podName(i), w.podUID(i)
	if w.indexLabel != "" {
		addOwnLabel(&pod, w.indexLabel, strconv.Itoa(w.first+i))
	}
	if w.nameLabel != "" {
		addOwnLabel(&pod, w.nameLabel, pod.Name)
	}
	if len(w.claimTemplates) > 0 {
		shared := pod.Spec.Volumes[:len(pod.Spec.Volumes)-len(w.claimTemplates)]
		pod.Spec.Volumes = w.appendClaimVolumes(slices.Clip(shared), pod.Name)
	}
	return &pod
}

// addOwnLabel gives a pod a label that its template lacks. Admission could not merge that label
// into the selectors whose matchLabelKeys name it, so that is done here.
func addOwnLabel(pod *corev1.Pod, key, value string) {
	pod.Labels = maps.Clone(pod.Labels)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)

	named := false
	visitLabelKeys(&pod.Spec, func(_ *metav1.LabelSelector, keys []string, _ metav1.LabelSelectorOperator) {
		named = named || slices.Contains(keys, key)
	})
	if !named {
		return
	}
	pod.Spec = *pod.Spec.DeepCopy()
	visitLabelKeys(&pod.Spec, func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		if selector != nil && slices.Contains(keys, key) {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	})
}

// visitLabelKeys visits each matchLabelKeys and mismatchLabelKeys, with the selector that it adds to.
func visitLabelKeys(spec *corev1.PodSpec, visit func(*metav1.LabelSelector, []string, metav1.LabelSelectorOperator)) {
	for _, constraint := range spec.TopologySpreadConstraints {
		visit(constraint.LabelSelector, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	if spec.Affinity == nil {
		return
	}
	for _, affinity := range []*corev1.PodAffinity{spec.Affinity.PodAffinity, (*corev1.PodAffinity)(spec.Affinity.PodAntiAffinity)} {
		if affinity == nil {
			continue
		}
		terms := slices.Clip(affinity.RequiredDuringSchedulingIgnoredDuringExecution)
		for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, preferred.PodAffinityTerm)
		}
		for _, term := range terms {
			visit(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
			visit(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
	}
}
