package aws

import (
	"maps"
	"strings"
	"testing"
	"time"
)

// A later release finds its instances and profiles by these, and users' IAM policies name them.
func TestWhatALaunchLeavesBehind(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.node(ofType("m5.large"), onDemand)
		token := w.instanceOf(claim).Tags["karpenter-scheduler/launch"]
		w.pass(2 * time.Second)
		claim.Status.NodeName = "the-node"
		added, err := w.Tag(w.process, claim)
		w.must(err)
		maps.Copy(claim.Annotations, added)

		tags := w.instanceOf(claim).Tags
		maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
		w.check(token != "" && maps.Equal(tags, map[string]string{
			"kubernetes.io/cluster/sandbox": "owned", "eks:eks-cluster-name": "sandbox", "karpenter.sh/nodepool": "general",
			"karpenter.k8s.aws/ec2nodeclass": "default", "karpenter-scheduler/launch": token, "karpenter.sh/nodeclaim": "general-1", "Name": "the-node",
		}), "the tags are %v", tags)

		w.check(claim.Annotations["karpenter-scheduler/launch"] == `{"version":1,"token":"`+token+`"}`, "the annotations are %v", claim.Annotations)

		client, err := w.connect(w.process)
		w.must(err)
		profile, err := client.Profile(w.process, w.class().Status.InstanceProfile)
		w.check(err == nil && profile.Name == "sandbox_c753c7f2d3eb93c5" && profile.Path == "/karpenter/us-east-1/sandbox/class-uid/", "the profile is %+v, %v", profile, err)
	})
}
