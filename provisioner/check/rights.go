package check

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// Right is a Need with the decision of IAM's simulator. Its Err may also be that of the simulation.
type Right struct {
	Need
	api.Decision
}

// judgeRights gives one line to all the actions that fare alike.
func judgeRights(f *Facts) (lines []Line) {
	t := Topic{Check: ControllerRights}
	if f.Rights.Err != nil {
		return []Line{t.Skip(f.Rights.Err)}
	}
	role, _ := f.ControllerRoleARN() // It is known, or there would be no rights.
	actions, denied := sets.New[string](), map[Line][]string{}
	for _, right := range f.Rights.Value {
		actions.Insert(right.Action)
		line := judgeRight(f, t, right)
		if line.Status == Passed {
			continue
		}
		if denied[line] == nil {
			lines = append(lines, line)
		}
		what := right.Action
		if len(right.Denied) > 0 && right.Denied[0] != "*" {
			what += " on " + right.Denied[0]
		}
		if !slices.ContainsFunc(denied[line], func(other string) bool { return strings.HasPrefix(other+" ", right.Action+" ") }) {
			denied[line] = append(denied[line], what)
		}
	}
	for i, line := range lines {
		lines[i].Message += ": " + strings.Join(denied[line], ", ")
	}
	if f.usesPodIdentity() && f.Binding.PodIdentity.Value.HasSessionPolicy {
		lines = append(lines, t.Skip(UnknownError{"the Pod Identity association has a session policy, which is not simulated", "prove it with --launch"}))
	}
	return orElse(lines, t.Pass(fmt.Sprintf("IAM's simulator allows %s all %d actions that it needs", role, len(actions))))
}

func judgeRight(f *Facts, t Topic, right Right) Line {
	const compare = "ControllerPolicy in manifests/aws/cloudformation.yaml"
	blame, remedy := "the role lacks", "allow it in the role's policy, as does "+compare
	switch {
	case right.Err != nil:
		return t.Skip(right.Err)
	case len(right.Denied) == 0:
		return t.Pass("")
	case right.ByOrganization:
		// The simulator does not say which keys such a policy wants, and takes them to be absent.
		return t.Warn("a service control policy denies this in the simulation, perhaps only for want of a condition key", "ask the organization's administrator, or prove it with --launch")
	case len(unknownKeys(f, right)) > 0:
		return t.Skip(UnknownError{"this is denied in the simulation, which does not know " + listed(unknownKeys(f, right)), "read the conditions of the role's policies, or prove it with --launch"})
	case right.Explicit:
		blame, remedy = "a policy of the role denies", "narrow the statement that denies it"
	case right.ByBoundary:
		blame, remedy = "the role's permissions boundary does not allow", "allow it in the boundary"
	}
	switch {
	case right.Without != "":
		return t.Warn(right.Without+", since "+blame, remedy)
	case right.AnyOf && len(right.Denied) < len(right.Resources):
		return t.Warn("some instance types have no image, since "+blame, remedy)
	default:
		return t.Fail(blame, remedy)
	}
}

// unknownKeys returns the missing condition keys that the real call may have. The simulator also lists those of
// statements about other actions, and those that the call is known to lack.
func unknownKeys(f *Facts, right Right) []string {
	service, _, _ := strings.Cut(right.Action, ":")
	ownership := []string{awsv1.TagClusterPrefix + f.ClusterName, awsv1.TagEKSClusterName, awsv1.TagNodePool, awsv1.TagEC2NodeClass, corev1.LabelTopologyRegion}
	// All the tags of a resource are known if it is ours, and it has none yet if the call makes it.
	knowsTags := len(right.Resources) == 0 || right.Context[api.KeyTagKeys] != nil || right.Context[keyResourceTag+awsv1.TagEKSClusterName] != nil
	return slices.DeleteFunc(slices.Clone(right.MissingKeys), func(key string) bool {
		owner, _, _ := strings.Cut(key, ":")
		if _, tag, isTag := strings.Cut(key, ":ResourceTag/"); isTag && (knowsTags || slices.Contains(ownership, tag)) {
			return true
		}
		return owner != "aws" && owner != service || strings.HasPrefix(key, keyRequestTag) ||
			slices.Contains([]string{api.KeyTagKeys, keyCreateAction, keyPassedTo, keyShifted}, key)
	})
}
