package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"
)

func TestWhichPodsArePending(t *testing.T) {
	owned := func(document, kind, owner string) string {
		reference := fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, uid: u, controller: true}], ", kind, owner)
		return strings.Replace(document, "metadata: {", reference, 1)
	}
	withStatus := func(document, status string) string {
		return strings.TrimSuffix(document, "}") + ", status: " + status + "}"
	}
	for name, c := range map[string]struct {
		documents  []string
		want, note string
	}{
		"one replica by default": {[]string{workload("Deployment", "a", "", containers)}, "a-0", ""},
		"no replicas":            {[]string{deployment("a", 0)}, "", ""},
		"ReplicaSet":             {[]string{workload("ReplicaSet", "a", "replicas: 2", containers)}, "a-0 a-1", ""},
		"ordinals":               {[]string{workload("StatefulSet", "a", "replicas: 2\n  ordinals: {start: 5}", containers)}, "a-5 a-6", ""},
		"parallelism":            {[]string{job("a", "parallelism: 2, completions: 9"), job("b", "parallelism: 9, completions: 1")}, "a-0 a-1 b-0", ""},
		"generated name":         {[]string{strings.Replace(job("a-", ""), "name:", "generateName:", 1)}, "a-00000-0", ""},
		"another scheduler":      {[]string{pod("a", "schedulerName: other, "+containers)}, "a", ""},
		"suspended Job":          {[]string{job("a", "suspend: true")}, "", "the Job is suspended"},
		"finished Job":           {[]string{withStatus(job("a", ""), `{conditions: [{type: Complete, status: "True"}]}`)}, "", "the Job has finished"},
		"finished pod":           {[]string{withStatus(pod("a", containers), "{phase: Failed}")}, "", "the pod has finished"},
		"bound pod":              {[]string{pod("a", "nodeName: node, "+containers)}, "", "is not pending"},
		"gated pod":              {[]string{pod("a", "schedulingGates: [{name: wait}], "+containers)}, "", "schedulingGates"},
		"DaemonSet's pod":        {[]string{owned(pod("a", containers), "DaemonSet", "d")}, "", "needs no node of its own"},
		"exported with its owners": {
			[]string{owned(pod("a-x-z", containers), "ReplicaSet", "a-x"), owned(workload("ReplicaSet", "a-x", "", containers), "Deployment", "a"), deployment("a", 1)},
			"a-0", "its Deployment is in the input",
		},
		"one name for three kinds": {
			[]string{deployment("a", 1), job("a", ""), workload("StatefulSet", "a", "", containers)},
			"a-deployment-0 a-job-0 a-0", "its pods are named a-job-0 and up",
		},
		"a Pod has the name": {[]string{deployment("a", 2), deployment("b", 1), pod("a-1", containers), pod("b-1", containers)}, "a-deployment-0 a-deployment-1 b-0 a-1 b-1", "a-deployment-0"},
	} {
		t.Run(name, func(t *testing.T) {
			set := load(t, c.documents...)
			equal(t, "pods", podNames(set), c.want)
			equal(t, "count", podCount(set), len(strings.Fields(c.want)))
			uids := sets.New[types.UID]()
			for pod := range set.Pods() {
				uids.Insert(pod.UID)
			}
			equal(t, "different UIDs", uids.Len(), podCount(set))
			if c.note == "" {
				equal(t, "notes", set.Notes, nil)
			} else {
				wantNote(t, set, c.note)
			}
		})
	}
}

const classes = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 7, globalDefault: true}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: vm}
handler: vm
overhead: {podFixed: {cpu: 250m}}
scheduling: {nodeSelector: {runtime: vm}, tolerations: [{key: vm, operator: Exists}]}`

func TestAdmission(t *testing.T) {
	const spec = `runtimeClassName: vm, hostNetwork: true,
      containers: [{name: app, image: app, ports: [{containerPort: 80}], resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 1}}}]`
	set := load(t, workload("Deployment", "a", "", spec), workload("DaemonSet", "d", "", spec), classes)
	daemon := set.DaemonSets[0].Spec.Template.Spec
	for _, got := range []corev1.PodSpec{pods(set)[0].Spec, daemon} {
		requests := got.Containers[0].Resources.Requests
		equal(t, "requests", requests.Cpu().String()+" "+requests.Memory().String(), "1 1Gi")
		equal(t, "host port", got.Containers[0].Ports[0].HostPort, 80)
		equal(t, "priority", *got.Priority, 7)
		equal(t, "overhead", got.Overhead.Cpu().String(), "250m")
		equal(t, "node selector", got.NodeSelector, map[string]string{"runtime": "vm"})
		equal(t, "last toleration", got.Tolerations[len(got.Tolerations)-1].Key, "vm")
	}
	equal(t, "the daemon's first toleration", daemon.Tolerations[0].Key, corev1.TaintNodeNotReady)
	equal(t, "owner", metav1.GetControllerOf(pods(set)[0]).Kind, "ReplicaSet")
	equal(t, "namespace", set.Namespaces[0].Labels, map[string]string{corev1.LabelMetadataName: "default"})
}

func TestPodLevelLimitBecomesARequest(t *testing.T) {
	set := load(t, pod("a", "resources: {limits: {cpu: 3}}, "+containers))
	equal(t, "request", pods(set)[0].Spec.Resources.Requests.Cpu().String(), "3")
}

func TestPriorities(t *testing.T) {
	for class, want := range map[string]int32{"high": 100, "system-node-critical": 2000001000, "absent": 0} {
		set := load(t, classes, pod("a", "priorityClassName: "+class+", "+containers))
		equal(t, class, *pods(set)[0].Spec.Priority, want)
		if class == "absent" {
			wantNote(t, set, "PriorityClass absent is not in the input")
		}
	}
}

func TestAdmissionRefuses(t *testing.T) {
	for spec, want := range map[string]string{
		"runtimeClassName: absent":                          `spec.template.spec.runtimeClassName: Invalid value: "absent": add this RuntimeClass`,
		"runtimeClassName: vm, nodeSelector: {runtime: os}": `spec.template.spec.nodeSelector[runtime]: Invalid value: "os": RuntimeClass vm requires "vm"`,
		"overhead: {cpu: 1}":                                "spec.template.spec.overhead: Forbidden",
		"priority: 1":                                       "spec.template.spec.priority: Invalid value: 1",
	} {
		_, err := read(classes, workload("Deployment", "a", "", spec+", "+containers))
		wantError(t, err, want)
	}
}

func spreadBy(key, expressions string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, "+
		"matchLabelKeys: [%s], labelSelector: {matchExpressions: [%s]}}], %s", key, expressions, containers)
}

func TestLabelKeysAreMerged(t *testing.T) {
	const index = "apps.kubernetes.io/pod-index"
	all := pods(load(t,
		workload("Deployment", "a", "", spreadBy("pod-template-hash", "")),
		workload("StatefulSet", "b", "replicas: 2", spreadBy(index, "")),
		`{apiVersion: v1, kind: Pod, metadata: {name: exported, creationTimestamp: "2025-01-01T00:00:00Z", labels: {rev: x}},
		  spec: {priority: 5, runtimeClassName: absent, `+spreadBy("rev", "{key: rev, operator: In, values: [x]}")+`}}`,
	))
	var got []string
	for _, pod := range all {
		got = append(got, metav1.FormatLabelSelector(pod.Spec.TopologySpreadConstraints[0].LabelSelector))
	}
	equal(t, "selectors", got, []string{"pod-template-hash in (" + all[0].Labels["pod-template-hash"] + ")", index + " in (0)", index + " in (1)", "rev in (x)"})
}

func TestControllersAddLabels(t *testing.T) {
	all := pods(load(t, workload("StatefulSet", "a", "replicas: 2", containers), job("b", "completionMode: Indexed, completions: 2, parallelism: 2")))
	for i, want := range []map[string]string{
		{"statefulset.kubernetes.io/pod-name": "a-0"},
		{"statefulset.kubernetes.io/pod-name": "a-1", "app": "a"},
		{"batch.kubernetes.io/job-name": "b", "batch.kubernetes.io/job-completion-index": "0"},
		{"batch.kubernetes.io/job-completion-index": "1"},
	} {
		for key, value := range want {
			equal(t, all[i].Name+" "+key, all[i].Labels[key], value)
		}
	}
}

func TestPodsShareTheirTemplate(t *testing.T) {
	set := load(t, deployment("a", 1_500_000))
	var first *corev1.Pod
	for pod := range set.Pods() {
		if first == nil {
			first = pod
			continue
		}
		if &pod.Spec.Containers[0] != &first.Spec.Containers[0] {
			t.Error("two pods of a Deployment have containers of their own")
		}
		break
	}
	equal(t, "count", podCount(set), 1_500_000)
}

const (
	claimSpec    = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"
	defaultClass = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer,
	  metadata: {name: gp3, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`
)

var statefulSetWithClaim = workload("StatefulSet", "db",
	"replicas: 2\n  volumeClaimTemplates: [{metadata: {name: data}, spec: {"+claimSpec+"}}]",
	"volumes: [{name: data, emptyDir: {}}, {name: tmp, ephemeral: {volumeClaimTemplate: {spec: {"+claimSpec+"}}}}], "+containers)

func claim(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {%s, %s}}", name, claimSpec, spec)
}

func persistentVolume(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce], "+
		"capacity: {storage: 1Gi}, csi: {driver: ebs.csi.aws.com, volumeHandle: %[1]s}, %s}}", name, spec)
}

func TestClaimsAreMadeFromTemplates(t *testing.T) {
	set := load(t, statefulSetWithClaim, claim("data-db-0", "storageClassName: old, volumeName: kept"), persistentVolume("kept", ""), defaultClass)
	var got []string
	for _, c := range set.PersistentVolumeClaims {
		got = append(got, fmt.Sprint(c.Name, " ", *c.Spec.StorageClassName, " ", c.Status.Phase))
	}
	equal(t, "claims", got, []string{"data-db-0 old Bound", "data-db-1 gp3 Pending", "db-0-tmp gp3 Pending", "db-1-tmp gp3 Pending"})
	for i, pod := range pods(set) {
		equal(t, "volumes", len(pod.Spec.Volumes), 2)
		equal(t, "claim", pod.Spec.Volumes[1].PersistentVolumeClaim.ClaimName, "data-"+pod.Name)
		if err := ephemeral.VolumeIsForPod(pod, set.PersistentVolumeClaims[2+i]); err != nil {
			t.Error(err)
		}
	}
	equal(t, "notes", set.Notes, nil)

	_, err := read(strings.Replace(statefulSetWithClaim, "replicas: 2", "replicas: 1000001", 1))
	wantError(t, err, "brings the number of volume claims to 2000002")
}

func TestClaimsBind(t *testing.T) {
	set := load(t,
		claim("first", ""), claim("second", ""), claim("named", "volumeName: x"), claim("awaited", ""), claim("lost", "volumeName: absent"),
		claim("unknown", "storageClassName: absent"), claim("eager", "storageClassName: now"),
		"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: now}, provisioner: ebs.csi.aws.com}",
		persistentVolume("x", ""), persistentVolume("reserved", "claimRef: {namespace: default, name: awaited}"), persistentVolume("z", ""),
	)
	got := map[string]string{}
	for _, c := range set.PersistentVolumeClaims {
		if metav1.HasAnnotation(c.ObjectMeta, volume.AnnBindCompleted) {
			got[c.Name] = c.Spec.VolumeName
		}
	}
	made := set.PersistentVolumes[len(set.PersistentVolumes)-1]
	equal(t, "bindings", got, map[string]string{"first": "z", "named": "x", "awaited": "reserved", "lost": "absent", "eager": made.Name})
	equal(t, "the new volume", made.Spec.ClaimRef.Name+" "+made.Spec.CSI.Driver, "eager ebs.csi.aws.com")
	wantNote(t, set, "default/second: the input has no default StorageClass")
	wantNote(t, set, "default/lost: its PersistentVolume is not in the input")
	wantNote(t, set, "default/unknown: StorageClass absent is not in the input")
	wantNote(t, set, "default/eager: StorageClass now binds immediately")
}
