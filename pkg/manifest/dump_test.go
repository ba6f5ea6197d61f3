package manifest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
)

func withMetadata(document, fields string) string {
	return strings.Replace(document, "metadata: {", "metadata: {"+fields+", ", 1)
}

func exported(document string) string {
	return withMetadata(document, `creationTimestamp: "2025-01-01T00:00:00Z", resourceVersion: "7"`)
}

// ownedBy takes an owner such as "apps/v1 ReplicaSet web".
func ownedBy(document, owner string) string {
	parts := strings.Fields(owner)
	return withMetadata(document, fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: u, controller: true}]", parts[0], parts[1], parts[2]))
}

func running(name, labels, spec string) string {
	return exported(withMetadata(strings.TrimSuffix(pod(name, "nodeName: node, "+spec), "}")+", status: {phase: Running}}", "labels: {"+labels+"}"))
}

func podOf(name, owner, labels string) string {
	return ownedBy(running(name, labels, containers), owner)
}

// cronJob returns the CronJob c.
func cronJob(spec, jobSpec string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: CronJob, metadata: {name: c}, spec: {schedule: '0 * * * *', "+
		"jobTemplate: {spec: {template: {spec: {restartPolicy: Never, %s}}, %s}}, %s}}", containers, jobSpec, spec)
}

func replicationController(name string, replicas int) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ReplicationController, metadata: {name: %s}, spec: {replicas: %d, template: {metadata: {labels: {app: %[1]s}}, spec: {%[3]s}}}}",
		name, replicas, containers)
}

// rollout returns the Rollout r.
func rollout(spec string) string {
	return fmt.Sprintf("{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: r}, spec: {strategy: {canary: {steps: [{setWeight: 20}]}}, %s}}", spec)
}

const rolloutTemplate = "selector: {matchLabels: {app: r}}, template: {metadata: {labels: {app: r}}, spec: {" + containers + "}}"

func workloadRef(kind, name string) string {
	return fmt.Sprintf("workloadRef: {apiVersion: apps/v1, kind: %s, name: %s}", kind, name)
}

// autoscaler takes a target such as "apps/v1 Deployment web".
func autoscaler(name, target string, minReplicas, maxReplicas int) string {
	parts := strings.Fields(target)
	return fmt.Sprintf("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: %s}, spec: {"+
		"scaleTargetRef: {apiVersion: %s, kind: %s, name: %s}, minReplicas: %d, maxReplicas: %d}}", name, parts[0], parts[1], parts[2], minReplicas, maxReplicas)
}

func TestEachPodCountsOnce(t *testing.T) {
	const (
		ofDeployment = "apps/v1 Deployment a"
		ofRollout    = "argoproj.io/v1alpha1 Rollout r"
		released     = "annotations: {karpenter-scheduler/released.v1: '{}'}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: a-x, uid: u}]"
		ofCronJob    = "batch/v1 CronJob c"
	)
	replicaSet := func(name, owner string) string {
		return ownedBy(workload("ReplicaSet", name, "replicas: 1", containers), owner)
	}
	withStatus := func(document, status string) string {
		return strings.TrimSuffix(document, "}") + ", status: " + status + "}"
	}
	hook := func(document, events string) string {
		return withMetadata(document, "annotations: {helm.sh/hook: '"+events+"'}")
	}
	finished := withStatus(ownedBy(job("c-29000000", ""), ofCronJob), `{conditions: [{type: Complete, status: "True"}]}`)
	for name, c := range map[string]struct {
		documents  []string
		want, note string
	}{
		"running pods":         {[]string{running("bare", "", containers), podOf("a-x-1", "apps/v1 ReplicaSet a-x", "")}, "bare a-x-1", ""},
		"a whole chain":        {[]string{podOf("a-x-1", "apps/v1 ReplicaSet a-x", ""), replicaSet("a-x", ofDeployment), deployment("a", 2)}, "a-0 a-1", "counted instead"},
		"no ReplicaSet":        {[]string{podOf("a-x-1", "apps/v1 ReplicaSet a-x", "pod-template-hash: x"), deployment("a", 1)}, "a-0", "its Deployment is in the input"},
		"a similar name":       {[]string{podOf("a-b-1", "apps/v1 ReplicaSet a-b", "app: b"), deployment("a", 1)}, "a-b-1 a-0", ""},
		"no ownerReferences":   {[]string{running("a-x-y", "app: a", containers), running("a-tool", "app: b", containers), deployment("a", 1)}, "a-tool a-0", "counted instead"},
		"a StatefulSet's pods": {[]string{podOf("s-0", "apps/v1 StatefulSet s", ""), workload("StatefulSet", "s", "", containers)}, "s-0", "counted instead"},
		"another namespace":    {[]string{withMetadata(podOf("a-x-1", "apps/v1 ReplicaSet a-x", "app: a"), "namespace: other"), deployment("a", 1)}, "a-x-1 a-0", ""},
		"another's Job":        {[]string{podOf("worker", "batch.volcano.sh/v1alpha1 Job a", ""), job("a", "")}, "worker a-0", ""},
		"a pod's pods":         {[]string{running("driver", "", containers), podOf("executor", "v1 Pod driver", "")}, "driver executor", ""},
		"a static pod":         {[]string{podOf("etcd", "v1 Node node", "")}, "", "belongs to its node"},
		"a surge":              {[]string{withMetadata(running("old", "", containers), released)}, "", "its successor"},
		"a Job near its end":   {[]string{withStatus(job("a", "parallelism: 5, completions: 9"), "{succeeded: 7}")}, "a-0 a-1", ""},

		"Helm's test":         {[]string{hook(pod("a", containers), "test")}, "", "skipped: Helm creates it only"},
		"hooks for later":     {[]string{hook(job("a", ""), "pre-delete, Post-Rollback"), hook(cronJob("", ""), "post-delete")}, "", "a and 1 more: skipped: Helm"},
		"a hook for upgrades": {[]string{hook(job("a", ""), "pre-rollback,pre-upgrade")}, "a-0", ""},
		"a hook that runs":    {[]string{hook(running("a", "", containers), "test")}, "a", ""},

		"ReplicationController": {[]string{replicationController("a", 2), podOf("a-x", "v1 ReplicationController a", "")}, "a-0 a-1", "counted instead"},

		"CronJob":               {[]string{cronJob("", "parallelism: 2")}, "c-0 c-1", "counted as running now"},
		"with its Jobs":         {[]string{cronJob("", ""), finished, ownedBy(job("c-29000060", ""), ofCronJob), podOf("p", "batch/v1 Job c-29000060", "")}, "c-0", "its CronJob"},
		"with overlapping Jobs": {[]string{cronJob("", ""), ownedBy(job("c-29000060", ""), ofCronJob), podOf("p", "batch/v1 Job c-29000120", "")}, "c-0 c-1", "its CronJob"},
		"beside another Job":    {[]string{cronJob("", ""), podOf("p", "batch/v1 Job c-2", "")}, "c-0 p", "running now"},
		"suspended":             {[]string{cronJob("suspend: true", ""), finished}, "", "the CronJob is suspended"},
		"suspended in mid-run":  {[]string{cronJob("suspend: true", ""), ownedBy(job("c-29000060", ""), ofCronJob)}, "c-0", "its CronJob"},

		"Rollout":                 {[]string{rollout(rolloutTemplate)}, "r-0", ""},
		"with what it made":       {[]string{rollout("replicas: 2, " + rolloutTemplate), replicaSet("r-x", ofRollout), podOf("p", "apps/v1 ReplicaSet r-y", "rollouts-pod-template-hash: 'y'")}, "r-0 r-1", "its Rollout"},
		"workloadRef":             {[]string{rollout("replicas: 2, " + workloadRef("Deployment", "a")), deployment("a", 3), replicaSet("a-x", ofDeployment)}, "r-0 r-1", "without scaleDown"},
		"workloadRef of its name": {[]string{deployment("r", 0), rollout("template: {spec: {containers: null}}, " + workloadRef("Deployment", "r"))}, "r-0", "as its workloadRef"},
		"workloadRef missing":     {[]string{rollout(workloadRef("Deployment", "a")), replicaSet("r-x", ofRollout)}, "r-x-0", "Deployment a is not in the input"},
		"a misspelled field":      {[]string{rollout("replica: 2, " + rolloutTemplate)}, "r-0", `unknown field "spec.replica"`},

		"floor":                  {[]string{autoscaler("h", ofDeployment, 3, 9), workload("Deployment", "a", "", containers)}, "a-0 a-1 a-2", "at minReplicas"},
		"above the floor":        {[]string{autoscaler("h", ofDeployment, 1, 9), deployment("a", 2)}, "a-0 a-1", ""},
		"ceiling":                {[]string{autoscaler("h", ofDeployment, 1, 2), deployment("a", 5)}, "a-0 a-1", "at maxReplicas"},
		"autoscaling/v1":         {[]string{strings.Replace(autoscaler("h", ofDeployment, 2, 9), "/v2", "/v1", 1), deployment("a", 1)}, "a-0 a-1", "at minReplicas"},
		"two autoscalers":        {[]string{autoscaler("h", ofDeployment, 3, 9), autoscaler("i", ofDeployment, 1, 2), deployment("a", 1)}, "a-0 a-1 a-2", "at minReplicas"},
		"scaled to zero":         {[]string{autoscaler("h", ofDeployment, 3, 9), deployment("a", 0)}, "", "turns autoscaling off"},
		"no target":              {[]string{autoscaler("h", ofDeployment, 3, 9), withMetadata(deployment("a", 1), "namespace: other")}, "a-0", "names no workload"},
		"floor of a StatefulSet": {[]string{autoscaler("h", "apps/v1 StatefulSet s", 2, 9), workload("StatefulSet", "s", "", containers)}, "s-0 s-1", "at minReplicas"},
		"floor of a controller":  {[]string{autoscaler("h", "v1 ReplicationController a", 2, 9), replicationController("a", 1)}, "a-0 a-1", "at minReplicas"},
		"floors of a Rollout and its workloadRef": {
			[]string{autoscaler("h", ofRollout, 2, 9), autoscaler("i", ofDeployment, 5, 9), rollout(workloadRef("Deployment", "a")), deployment("a", 1)},
			"r-0 r-1", "under another workload",
		},
		"larger than the template": {
			[]string{deployment("a", 1), ownedBy(running("p", "app: a", "containers: [{name: a, image: a, resources: {requests: {cpu: 1}}}]"), "apps/v1 ReplicaSet a-x")},
			"a-0", "Deployment default/a: its pods in the input request more than its template",
		},
	} {
		t.Run(name, func(t *testing.T) {
			set := load(t, c.documents...)
			equal(t, "pods", podNames(set), c.want)
			for pod := range set.Pods() {
				equal(t, "node", pod.Spec.NodeName, "")
			}
			if c.note == "" {
				equal(t, "notes", set.Notes, nil)
			} else {
				wantNote(t, set, c.note)
			}
		})
	}
}

func TestBadWorkloadsAreNamed(t *testing.T) {
	for document, want := range map[string]string{
		rollout("replicas: -1, " + rolloutTemplate):                         "Rollout default/r: spec.replicas: Invalid value: -1",
		rollout("replicas: '2', " + rolloutTemplate):                        `spec.replicas: Invalid value: "2": must be a whole number`,
		rollout("replicas: 2"):                                              "needs a template or a workloadRef",
		rollout(rolloutTemplate + ", " + workloadRef("Deployment", "a")):    "spec.template: Forbidden",
		rollout(workloadRef("StatefulSet", "a")):                            `spec.workloadRef.kind: Unsupported value: "StatefulSet"`,
		rollout("template: {spec: {containers: [{name: a}]}}"):              "spec.template.spec.containers[0].image: Required value",
		rollout("template: {spec: {nodeSelecter: {}, " + containers + "}}"): `unknown field "spec.template.spec.nodeSelecter"`,
		autoscaler("h", "apps/v1 Deployment a", 3, 2):                       "HorizontalPodAutoscaler default/h: spec.maxReplicas",
		cronJob("", "parallelism: 3000000, completionMode: NonIndexed"):     "spec.jobTemplate.spec.parallelism: brings the number of pods",
		strings.Replace(cronJob("", ""), "/v1", "/v1beta1", 1):              "a CronJob needs batch/v1",
	} {
		_, err := read(document)
		wantError(t, err, want)
	}
}

func TestAutoscalerScalesWhatABufferRefersTo(t *testing.T) {
	set := load(t, deployment("a", 1), autoscaler("h", "apps/v1 Deployment a", 4, 9))
	equal(t, "replicas", *set.Find("Deployment", "default", "a").(*appsv1.Deployment).Spec.Replicas, 4)
}

func TestPodsHaveTheOwnersThatControllersGiveThem(t *testing.T) {
	all := pods(load(t, rollout(rolloutTemplate), cronJob("", "")))
	equal(t, "owners", metav1.GetControllerOf(all[0]).Kind+" "+metav1.GetControllerOf(all[1]).Kind, "ReplicaSet Job")
	equal(t, "Job's label", all[1].Labels["job-name"], metav1.GetControllerOf(all[1]).Name)
}

func TestPodsStandForAMissingDaemonSet(t *testing.T) {
	const pinned = "nodeSelector: {disk: ssd}, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"{nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node]}]}]}}}, " + containers
	daemons := []string{ownedBy(running("d-1", "", pinned), "apps/v1 DaemonSet d"), ownedBy(running("d-2", "", pinned), "apps/v1 DaemonSet d")}
	set := load(t, daemons...)
	equal(t, "pods and DaemonSets", []int{podCount(set), len(set.DaemonSets)}, []int{0, 1})
	spec := set.DaemonSets[0].Spec.Template.Spec
	if spec.NodeName != "" || spec.Affinity.NodeAffinity != nil || spec.NodeSelector["disk"] != "ssd" {
		t.Errorf("the DaemonSet runs on %q, %v and %v, want all nodes with its nodeSelector", spec.NodeName, spec.Affinity, spec.NodeSelector)
	}
	equal(t, "DaemonSets, with its own", len(load(t, append(daemons, workload("DaemonSet", "d", "", containers))...).DaemonSets), 1)
}

func TestRunningPodKeepsItsEphemeralVolume(t *testing.T) {
	set := load(t, defaultClass, running("a", "", "volumes: [{name: tmp, ephemeral: {volumeClaimTemplate: {spec: {"+claimSpec+"}}}}], "+containers),
		withMetadata(ownedBy(claim("a-tmp", ""), "v1 Pod a"), "annotations: {"+volume.AnnSelectedNode+": node}"))
	if err := ephemeral.VolumeIsForPod(pods(set)[0], set.PersistentVolumeClaims[0]); err != nil {
		t.Error(err)
	}
	equal(t, "the claim's node", set.PersistentVolumeClaims[0].Annotations[volume.AnnSelectedNode], "")
}

func TestAnEditReplacesAnObject(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"dump": exported(deployment("a", 1)), "copy": exported(deployment("a", 2)), "edit": deployment("a", 3), "other": deployment("a", 4),
		"invalid-dump": exported(deployment("a", -1)), "joined": exported(deployment("a", 1)) + "---\n" + deployment("a", 3),
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for paths, c := range map[string]struct {
		pods   int
		winner string
	}{
		"dump edit": {3, "edit"}, "edit dump": {3, "edit"}, "dump copy": {2, "copy"}, "edit other": {4, "other"},
		"edit other edit": {3, "edit"}, "invalid-dump edit": {3, "edit"}, "joined": {3, "joined"},
	} {
		set, err := manifest.Load(strings.Fields(paths), nil)
		if err != nil {
			t.Fatalf("%s: %v", paths, err)
		}
		equal(t, paths, podCount(set), c.pods)
		wantNote(t, set, "Deployment default/a: replaced by the object of that name in "+c.winner)
	}
}
