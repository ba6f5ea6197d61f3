package check_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
)

func TestPlacement(t *testing.T) {
	nodes := func(spec string, labels ...string) func(*world) {
		return func(w *world) {
			w.noNodes()
			w.node("c", spec, labels...)
			w.node("d", spec, labels...)
		}
	}
	filled := func(priority int) func(*world) {
		return func(w *world) {
			w.add(parse[corev1.Pod](`{metadata: {name: big, namespace: shop}, spec: {nodeName: a, priority: %d, containers: [{resources: {requests: {cpu: 1900m}}}]}}`, priority))
		}
	}
	tainted := nodes("taints: [{key: system, effect: NoSchedule}]")
	tolerant := []corev1.Toleration{{Key: "system", Operator: corev1.TolerationOpExists}}
	tell(t, []story{
		{"two nodes", func(*world) {}, []string{"placement passed fit on a, b"}},
		{"one node", func(w *world) { w.remove("nodes", "", "b") }, []string{"placement warning 1 found"}},
		{"only a pool's nodes", nodes("", "karpenter.sh/nodepool: default"), []string{"placement failed 0 found"}},
		{"cordoned", nodes("unschedulable: true"), []string{"placement failed managed node group"}},
		{"tainted", tainted, []string{"placement failed 0 found"}},
		{"tainted for add-ons", nodes("taints: [{key: CriticalAddonsOnly, effect: NoSchedule}]"), nil},
		{"tainted, as Karpenter tolerates", all(tainted, func(w *world) {
			d := karpenter()
			d.Spec.Template.Spec.Tolerations = tolerant
			w.add(d)
		}), []string{"placement warning copy Karpenter's tolerations"}},
		{"tainted, as the rendered chart tolerates", all(tainted, func(w *world) {
			w.Files.Deployment = ours()
			w.Files.Deployment.Spec.Template.Spec.Tolerations = tolerant
		}), nil},
		{"full of critical pods", filled(2_000_000_000), []string{"placement warning 1 found"}},
		{"full of pods that would be preempted", filled(0), nil},
		{"Fargate", nodes("", "eks.amazonaws.com/compute-type: fargate"), []string{"placement notChecked Fargate"}},
		{"installed and available", all(tainted, func(w *world) {
			d := ours()
			d.Status.AvailableReplicas = 2
			w.add(d)
		}), []string{"placement passed are available"}},
		{"running outside the cluster", all((*world).noNodes, func(w *world) { w.lease(ourHolder, 0) }), []string{"placement passed outside the cluster"}},
		{"once run outside the cluster", all((*world).noNodes, func(w *world) { w.lease(ourHolder, time.Hour) }), []string{"placement failed 0 found"}},
	})
}

func TestDaemonSets(t *testing.T) {
	daemon := func(name, spec string) func(*world) { return func(w *world) { w.daemonSet(name, spec) } }
	pool := func(spec string) func(*world) { return func(w *world) { w.pool("a", spec, "") } }
	noNetwork := func(w *world) { w.remove("daemonsets", "kube-system", "aws-node") }
	const reserved, gpu = "{key: karpenter-scheduler/reserved, operator: Exists}", "taints: [{key: gpu, effect: NoSchedule}]"
	plugin, network := hostPath("/var/lib/kubelet/device-plugins/"), hostPath("/opt/cni/bin")
	tell(t, []story{
		{"a device plugin", daemon("nvidia", plugin), []string{"daemonsets warning {key: karpenter-scheduler/reserved, operator: Exists, effect: NoSchedule}"}},
		{"a device plugin that tolerates it", daemon("nvidia", "tolerations: ["+reserved+"], "+plugin), nil},
		{"a device plugin, where no node is reserved", all(daemon("nvidia", plugin), func(w *world) { w.add(ours("RESERVATION_TIMEOUT=0s")) }), nil},
		{"a device plugin for labels that come later", daemon("nvidia", "nodeSelector: {nvidia.com/gpu.present: 'true'}, "+plugin), []string{"daemonsets warning kube-system/nvidia"}},
		{"a device plugin for other nodes", all(daemon("windows", "nodeSelector: {kubernetes.io/os: windows}, "+plugin), daemon("hybrid", "nodeSelector: {site: home}, "+plugin),
			daemon("arm", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]}]}}}, "+plugin)), nil},
		{"a device plugin and a pool's taint", all(pool(gpu), daemon("nvidia", "tolerations: ["+reserved+"], "+plugin)), []string{"daemonsets warning does not tolerate gpu"}},
		{"a log shipper", all(pool(gpu), daemon("logs", hostPath("/var/log"))), nil},
		{"the network plugin and a pool's taint", all(noNetwork, pool(gpu), daemon("calico", "tolerations: ["+reserved+"], "+network)),
			[]string{"daemonsets failed it is the network plugin and does not tolerate gpu, so it does not start on the nodes of NodePool a"}},
		{"one of two network plugins", all(pool(gpu), daemon("multus", "tolerations: ["+reserved+"], "+network)), []string{"daemonsets warning multus"}},
		{"kube-proxy in an exclusive pool", all(pool("taints: [{key: karpenter-scheduler/exclusive, effect: NoSchedule}]"), daemon("kube-proxy", "tolerations: ["+reserved+"]")),
			[]string{"daemonsets failed karpenter-scheduler/exclusive"}},
		{"the remover of a startup taint", all(pool(gpu+", startupTaints: [{key: cold, effect: NoExecute}]"), daemon("warmer", "tolerations: [{key: cold, operator: Exists}]")),
			[]string{"daemonsets failed removes a startup taint and does not tolerate gpu", "daemonsets warning karpenter-scheduler/reserved"}},
		{"a startup taint that none tolerates", all(noNetwork, pool("startupTaints: [{key: cold, effect: NoExecute}]"), func(w *world) {
			w.remove("daemonsets", "kube-system", "eks-pod-identity-agent")
			w.daemonSet("eks-pod-identity-agent", "")
		}), []string{"daemonsets warning no DaemonSet tolerates the startup taint cold"}},
	})
}

func TestWhatIsKarpenters(t *testing.T) {
	pool := func(template, spec string) func(*world) { return func(w *world) { w.pool("a", template, spec) } }
	class := func(spec string) func(*world) { return func(w *world) { w.class(spec) } }
	withKarpenter := func(env ...string) func(*world) { return func(w *world) { w.add(karpenter(env...)) } }
	installed := func(env ...string) func(*world) { return func(w *world) { w.add(ours(env...)) } }
	converted := func(kubelet string) func(*world) {
		return func(w *world) {
			w.pool("a", "", "")
			stored, err := w.karpenter.KarpenterV1().NodePools().Get(w.t.Context(), "a", metav1.GetOptions{})
			w.must(err)
			stored.Annotations = map[string]string{"compatibility.karpenter.sh/v1beta1-kubelet-conversion": kubelet}
			_, err = w.karpenter.KarpenterV1().NodePools().Update(w.t.Context(), stored, metav1.UpdateOptions{})
			w.must(err)
		}
	}
	gated := func(w *world) {
		w.pool("a", "", "replicas: 1")
		_, err := w.karpenter.KarpenterV1alpha1().NodeOverlays().Create(w.t.Context(), parse[v1alpha1.NodeOverlay](`{metadata: {name: o}, spec: {price: "1"}}`), metav1.CreateOptions{})
		w.must(err)
		w.must(w.karpenter.Tracker().Add(parse[autoscalingv1beta1.CapacityBuffer](`{metadata: {name: b, namespace: shop}}`)))
	}
	tell(t, []story{
		{"nothing amiss", all(withKarpenter("FEATURE_GATES=ReservedCapacity=true,NodeRepair=true"), pool("", "")), []string{"karpenter-settings passed Deployment karpenter/karpenter", "karpenter-objects passed honoured"}},
		{"an old API", func(w *world) {
			w.discovery.Resources = []*metav1.APIResourceList{{GroupVersion: "karpenter.sh/v1beta1"}}
		}, []string{"karpenter-objects failed 1.0 or later"}},
		{"an expression", class("kubelet: {maxPods: 'vcpus * 10'}"), []string{"karpenter-objects failed EC2NodeClass default: spec.kubelet.maxPods"}},
		{"a kubelet field for another family", class("amiSelectorTerms: [{alias: bottlerocket@latest}], kubelet: {maxOpenFiles: 5}"), []string{"karpenter-objects failed maxOpenFiles"}},
		{"a misspelt Bottlerocket setting", class(`amiSelectorTerms: [{alias: bottlerocket@latest}], userData: "settings.kubernetes.maxPods = 5"`),
			[]string{"karpenter-objects warning settings.kubernetes.maxPods"}},
		{"user data that is passed unchanged", class(`amiSelectorTerms: [{alias: bottlerocket@latest}], amiFamily: Custom, userData: "settings.kubernetes.maxPods = 5"`), nil},
		{"later fields", all(class("warmth: 1"), pool("", "warmPool: {size: 1}")), []string{"karpenter-objects warning spec.warmth", "karpenter-objects warning spec.warmPool"}},
		{"a later label", pool("requirements: [{key: karpenter.k8s.aws/later, operator: Exists}]", ""), []string{"karpenter-objects failed NodePool a: spec.template.spec.requirements[0].key"}},
		{"kubelet settings of v1beta1", converted(`{"maxPods":20}`), []string{"karpenter-objects failed move its settings to spec.kubelet of EC2NodeClass default"}},
		{"blank kubelet settings of v1beta1", converted(""), nil},
		{"null kubelet settings of v1beta1", converted("null"), nil},
		{"empty kubelet settings of v1beta1", converted("{ }\n"), nil},
		{"a bad schedule", pool("", "disruption: {budgets: [{nodes: '1', schedule: soon, duration: 1h}]}"), []string{"karpenter-objects warning disrupted by choice"}},
		{"a missing class", pool("nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gone}", ""), []string{"karpenter-objects failed EC2NodeClass gone"}},
		{"an edited class keeps its live pools", func(w *world) {
			w.pool("a", "", "warmPool: {size: 1}")
			w.pool("b", "nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: other}", "")
			edited, err := w.karpenter.AWSV1().EC2NodeClasses().Get(w.t.Context(), "default", metav1.GetOptions{})
			w.must(err)
			w.Files.Classes = append(w.Files.Classes, edited)
		}, []string{"karpenter-objects warning spec.warmPool"}},
		{"a pool of Auto Mode", pool("nodeClassRef: {group: eks.amazonaws.com, kind: NodeClass, name: default}", ""), []string{"karpenter-objects warning left alone"}},
		{"gates to turn on", gated, []string{"karpenter-objects warning featureGates.capacityBuffer=true", "karpenter-objects warning featureGates.nodeOverlay=true", "karpenter-objects warning featureGates.staticCapacity=true"}},
		{"a gate that is off", all(gated, installed("FEATURE_GATES=CapacityBuffer=true,NodeOverlay=false,StaticCapacity=true")), []string{"karpenter-objects failed NodeOverlay o"}},
		{"gates that cannot be read", all(gated, func(w *world) { w.lease(ourHolder, 0) }), []string{"karpenter-objects notChecked gates could not be read"}},
		{"a refused setting", withKarpenter("LEGACY_NODE_REPAIR=true"), []string{"karpenter-settings failed LEGACY_NODE_REPAIR"}},
		{"a refused setting that was left out", all(withKarpenter("LEGACY_NODE_REPAIR=true"), installed()), []string{"karpenter-settings warning LEGACY_NODE_REPAIR"}},
		{"a gate that was lost", all(withKarpenter("FEATURE_GATES=ReservedCapacity=true,NodeRepair=true"), installed()), []string{"karpenter-settings warning its gate NodeRepair"}},
		{"open reservations, with the gate off", withKarpenter("FEATURE_GATES=ReservedCapacity=false"), []string{"karpenter-settings warning featureGates.reservedCapacity=false"}},
		{"open reservations, before the gate", all(withKarpenter("FEATURE_GATES=SpotToSpotConsolidation=false"), installed()), []string{"karpenter-settings warning open capacity reservations"}},
		{"open reservations, with both gates off", all(withKarpenter("FEATURE_GATES=ReservedCapacity=false"), installed("FEATURE_GATES=ReservedCapacity=false")), nil},
		{"open reservations, with gates in a ConfigMap", func(w *world) {
			d := deployment("karpenter", "karpenter", "karpenter", "KARPENTER_SERVICE=karpenter", "INTERRUPTION_QUEUE=sandbox")
			d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{}}
			w.add(d)
		}, []string{"karpenter-settings notChecked ConfigMap"}},
		{"arguments", func(w *world) {
			d := karpenter()
			d.Spec.Template.Spec.Containers[0].Args = []string{"--disable-leader-election", "--leader-election-name", "other"}
			d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{}}
			w.add(d)
		}, []string{"karpenter-settings warning takes no lease", "karpenter-settings warning --leader-election-name=other", "karpenter-settings notChecked ConfigMap"}},
		{"what a killed launch left", func(w *world) {
			w.must(w.karpenter.Tracker().Add(parse[karpv1.NodePool](`{metadata: {name: left, labels: {karpenter-scheduler/check: left}}}`)))
		}, []string{"launch-cleanup warning kubectl delete"}},
	})
}
