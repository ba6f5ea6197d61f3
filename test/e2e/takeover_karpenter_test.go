package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

const (
	claimsPath  = "/apis/karpenter.sh/v1/nodeclaims/"
	poolsPath   = "/apis/karpenter.sh/v1/nodepools/"
	classesPath = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses/"

	poolStamp  = `karpenter.sh/nodepool-hash: "6821555240594823858", karpenter.sh/nodepool-hash-version: v3`
	classStamp = `karpenter.k8s.aws/ec2nodeclass-hash: "14640283941402373218", karpenter.k8s.aws/ec2nodeclass-hash-version: v5`
)

// karpenter writes objects as Karpenter does. Its namespace is the test's.
type karpenter struct {
	*harness.Env
	class *awsv1.EC2NodeClass
}

// inPlaceOfProduct stops the product, and makes the test's pool and class look like Karpenter's.
func inPlaceOfProduct(env *harness.Env) karpenter {
	env.StopProduct()
	class, err := env.Karpenter.AWSV1().EC2NodeClasses().Get(env.Ctx, env.Name, metav1.GetOptions{})
	env.Must(err)
	k := karpenter{env, class}
	k.patch(poolsPath+env.Name, "metadata: {annotations: {"+poolStamp+"}}")
	k.patch(classesPath+env.Name, "metadata: {annotations: {"+classStamp+"}}")
	k.hold("karpenter-7c9f8d6b5-x2x7k_4d1e")
	// The product that cleans up after the test has no --take-over.
	env.T.Cleanup(func() {
		env.Must(env.Kube.CoordinationV1().Leases(env.Name).Delete(env.Ctx, takeover.DefaultLease, metav1.DeleteOptions{}))
		for _, claim := range env.Claims() {
			unmarked := `{"metadata": {"annotations": {"karpenter.sh/nodepool-hash-version": null}}}`
			_, err := env.Karpenter.KarpenterV1().NodeClaims().Patch(env.Ctx, claim.Name, types.MergePatchType, []byte(unmarked), metav1.PatchOptions{})
			env.Must(kube.IgnoreNotFound(err))
		}
	})
	return k
}

// hold writes the lease, for so long that it needs no renewing. With no holder, it releases it.
func (k karpenter) hold(holder string) {
	k.T.Helper()
	leases := k.Kube.CoordinationV1().Leases(k.Name)
	if _, err := leases.Get(k.Ctx, takeover.DefaultLease, metav1.GetOptions{}); err != nil {
		_, err := leases.Create(k.Ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: takeover.DefaultLease}}, metav1.CreateOptions{})
		k.Must(err)
	}
	k.patch(k.leasePath(), fmt.Sprintf("spec: {holderIdentity: %q, leaseDurationSeconds: 3600}", holder))
}

func (k karpenter) leasePath() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + k.Name + "/leases/" + takeover.DefaultLease
}

func (k karpenter) patch(path, change string) {
	k.T.Helper()
	body, err := yaml.YAMLToJSON([]byte(change))
	k.Must(err)
	k.Must(k.Kube.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(path).Body(body).Do(k.Ctx).Error())
}

// read returns an object with the fields that our types lack.
func (k karpenter) read(path string) string {
	k.T.Helper()
	body, err := k.Kube.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(k.Ctx)
	k.Must(err)
	return string(body)
}

// addField gives a kind a status field, as a later Karpenter might, and sets it on one object.
func (k karpenter) addField(resource, path string) {
	k.T.Helper()
	const pointer = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/later"
	k.Must(k.Kube.Discovery().RESTClient().Patch(types.JSONPatchType).AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", resource).
		Body([]byte(`[{"op": "add", "path": "` + pointer + `", "value": {"type": "string"}}]`)).Do(k.Ctx).Error())
	k.Await("the API server to know the new field", func() bool {
		k.patch(path+"/status", "status: {later: kept}")
		return k.hasField(path)
	})
}

func (k karpenter) hasField(path string) bool {
	return strings.Contains(k.read(path), `"later":"kept"`)
}

func trueConditions(kinds ...string) string {
	var conditions []string
	for _, kind := range kinds {
		conditions = append(conditions, fmt.Sprintf(`{type: %s, status: "True", reason: %[1]s, message: "", observedGeneration: 1, lastTransitionTime: %q}`,
			kind, time.Now().Add(-24*time.Hour).UTC().Format(time.RFC3339)))
	}
	return "[" + strings.Join(conditions, ", ") + "]"
}

// launch brings up a node, and returns its initialised claim, which also has the given conditions.
func (k karpenter) launch(suffix, instanceType string, conditions ...string) *karpv1.NodeClaim {
	k.T.Helper()
	const zone = "us-east-1a"
	name := k.Name + "-" + suffix
	nodeLabels := map[string]string{harness.Label: k.Name, karpv1.LabelNodePool: k.Name, awsv1.LabelEC2NodeClass: k.Name,
		karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand, awsv1.LabelInstanceCategory: "m"}
	image := k.class.Status.AMIs[slices.IndexFunc(k.class.Status.AMIs, func(ami awsv1.AMI) bool {
		return strings.Contains(ami.Name, "x86_64-standard")
	})].ID
	var groups []string
	for _, group := range k.class.Status.SecurityGroups {
		groups = append(groups, group.ID)
	}
	instance, err := k.LaunchNode(awssim.Instance{Type: instanceType, Zone: zone, SecurityGroups: groups, Image: awssim.Image{ID: image}, LaunchTime: time.Now().Add(-24 * time.Hour),
		Tags: map[string]string{awsv1.TagClusterPrefix + sandbox.ClusterName: awsv1.TagClusterOwned, awsv1.TagEKSClusterName: sandbox.ClusterName,
			awsv1.TagNodePool: k.Name, awsv1.TagEC2NodeClass: k.Name, awsv1.TagNodeClaim: name}}, nodeLabels, nil)
	k.Must(err)
	var node *corev1.Node
	k.Await("Karpenter's node", func() bool { node = k.GetNode(instance.PrivateDNSName); return provisioner.NodeReady(node) })

	claimLabels, err := yaml.Marshal(labels.Merge(nodeLabels, map[string]string{corev1.LabelInstanceTypeStable: instanceType, corev1.LabelTopologyZone: zone,
		corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux"}))
	k.Must(err)
	k.ApplyYAML(fmt.Sprintf(`
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata:
  name: %[1]s
  labels: {%[4]s}
  annotations: {%[5]s, %[6]s, karpenter.k8s.aws/tagged: "true", karpenter.k8s.aws/instance-profile-name: %[7]s}
  finalizers: [karpenter.sh/termination]
  ownerReferences: [{apiVersion: karpenter.sh/v1, kind: NodePool, name: %[2]s, uid: %[3]s, blockOwnerDeletion: true}]
spec:
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: %[2]s}
  expireAfter: 720h
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [%[2]s]}
    - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, m6i.large, m6i.xlarge]}
  resources: {requests: {cpu: "1", pods: "1"}}
`, name, k.Name, k.GetPool(k.Name).UID, strings.ReplaceAll(strings.TrimSpace(string(claimLabels)), "\n", ", "), poolStamp, classStamp, k.class.Status.InstanceProfile))
	k.patch(claimsPath+name+"/status", fmt.Sprintf(`status: {providerID: %q, nodeName: %s, imageID: %s, capacity: {cpu: "2"}, allocatable: {cpu: 1930m}, conditions: %s}`,
		node.Spec.ProviderID, node.Name, image, trueConditions(append(conditions, "Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready")...)))
	claim := k.ClaimOf(node.Name)
	k.patch("/api/v1/nodes/"+node.Name, fmt.Sprintf(`
metadata:
  labels: {karpenter.sh/registered: "true", karpenter.sh/initialized: "true"}
  finalizers: [karpenter.sh/termination]
  ownerReferences: [{apiVersion: karpenter.sh/v1, kind: NodeClaim, name: %s, uid: %s, blockOwnerDeletion: true}]
`, name, claim.UID))
	return claim
}

func (k karpenter) taint(claim *karpv1.NodeClaim) {
	k.EditNode(claim.Status.NodeName, func(node *corev1.Node) { provisioner.AddTaint(node, karpv1.TaintDisrupted) })
}
