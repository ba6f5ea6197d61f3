package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// judgeObjects finds the pools, classes, overlays and buffers that would not be acted on as they are written.
func (f *Facts) judgeObjects() (lines []Line) {
	t := Topic{Check: KarpenterObjects}
	if versions := f.KarpenterVersions.Value; slices.Contains(versions, "v1beta1") && !slices.Contains(versions, "v1") {
		return []Line{t.Fail("the cluster serves karpenter.sh only as "+listed(versions), "upgrade Karpenter and its CRDs to 1.0 or later first")}
	}
	for _, err := range []error{f.KarpenterVersions.Err, f.Pools.Err, f.Classes.Err, f.Overlays.Err, f.Buffers.Err} {
		if err != nil {
			lines = append(lines, t.Skip(err))
		}
	}
	for i := range f.Pools.Value {
		lines = append(lines, f.judgePool(&f.Pools.Value[i])...)
	}
	for _, class := range f.Classes.Value {
		lines = append(lines, judgeFields(class.topic(KarpenterObjects), class.Unread.Errors(), class.Unread)...)
		if fault := sizing.CheckKubelet(class.EC2NodeClass); fault != nil {
			lines = append(lines, class.topic(KarpenterObjects).Fail(fault.Message, changeField))
		}
	}
	for _, overlay := range f.Overlays.Value {
		lines = append(lines, judgeFields(Topic{KarpenterObjects, "NodeOverlay " + overlay.Name}, overlay.Validate(), overlay.Unread)...)
	}
	for _, buffer := range f.Buffers.Value {
		lines = append(lines, judgeFields(Topic{KarpenterObjects, "CapacityBuffer " + buffer.Namespace + "/" + buffer.Name}, buffer.Unread.Errors(), buffer.Unread)...)
	}
	return orElse(append(lines, f.judgeGatesInUse()...), t.Pass("every field of the pools, classes, overlays and buffers is honoured"))
}

const changeField = "change or remove the field"

func judgeFields(t Topic, invalid field.ErrorList, unread decode.Unread) (lines []Line) {
	for _, err := range invalid {
		lines = append(lines, t.Fail(err.Error(), changeField))
	}
	for _, note := range unread.Ignored() {
		lines = append(lines, t.Warn(note, "remove the field, if you can do without it"))
	}
	return lines
}

func (f *Facts) judgePool(pool *karpv1.NodePool) []Line {
	t, ref := Topic{KarpenterObjects, "NodePool " + pool.Name}, pool.Spec.Template.Spec.NodeClassRef
	if !ref.IsEC2NodeClass() {
		return []Line{t.Warn(fmt.Sprintf("it names a %s of %s, so it and its nodes are left alone", ref.Kind, ref.Group), "keep its own controller running, or name an EC2NodeClass")}
	}
	lines := judgeFields(t, pool.Validate(), pool.Unread)
	for _, err := range pool.ValidateBudgets() {
		lines = append(lines, t.Warn(err.Error()+", so no node of this pool is disrupted by choice", changeField))
	}
	for _, err := range slices.Concat(pool.ValidateLimits(), pool.ValidateDefaultSpread()) {
		lines = append(lines, t.Warn(err.Error()+", so it is ignored", changeField))
	}
	if f.Classes.Err == nil && f.classOf(pool) == nil {
		lines = append(lines, t.Fail("its EC2NodeClass "+ref.Name+" does not exist", "create the class, or give its file with -f"))
	}
	return lines
}

func turnOn(gate string) string {
	return "set the chart's settings.featureGates." + strings.ToLower(gate[:1]) + gate[1:] + "=true"
}

func (f *Facts) gatesInUse() (gates []takeover.Gate) {
	if buffers := f.Buffers.Value; len(buffers) > 0 {
		gates = append(gates, takeover.Gate{Name: takeover.GateCapacityBuffer, Sign: "CapacityBuffer " + buffers[0].Namespace + "/" + buffers[0].Name})
	}
	if overlays := f.Overlays.Value; len(overlays) > 0 {
		gates = append(gates, takeover.Gate{Name: takeover.GateNodeOverlay, Sign: "NodeOverlay " + overlays[0].Name})
	}
	for _, pool := range f.ourPools() {
		if pool.Spec.Replicas != nil {
			return append(gates, takeover.Gate{Name: takeover.GateStaticCapacity, Sign: "NodePool " + pool.Name})
		}
	}
	return gates
}

func (f *Facts) judgeGatesInUse() (lines []Line) {
	ours := f.deployment()
	for _, gate := range f.gatesInUse() {
		t, message := Topic{KarpenterObjects, gate.Sign}, fmt.Sprintf("it needs the gate %s, without which %s", gate.Name, gate.EffectIfOff())
		switch {
		case gatesOn(ours.Settings["feature-gates"])[gate.Name]:
		case f.Installed.Err != nil || f.runsOutside() || ours.Indirect:
			lines = append(lines, t.Skip(UnknownError{message + "; the controller's gates could not be read", turnOn(gate.Name)}))
		case f.Installed.Value.Ours != nil:
			lines = append(lines, t.Fail(message+"; the gate is off", turnOn(gate.Name)))
		default:
			lines = append(lines, t.Warn(message+"; the gate is off by default", turnOn(gate.Name)))
		}
	}
	return lines
}

// judgeSettings finds what Karpenter's Deployment asks for that would be refused, or would be lost.
func (f *Facts) judgeSettings(release Release) (lines []Line) {
	t, karpenter, ours := Topic{Check: KarpenterSettings}, f.Installed.Value.Karpenter, f.Installed.Value.Ours
	switch {
	case f.Installed.Err != nil:
		return []Line{t.Skip(f.Installed.Err)}
	case karpenter == nil:
		return []Line{t.Pass("Karpenter is not installed")}
	}
	t.Subject = karpenter.subject()
	for _, refusal := range release.Refuses(karpenter.Settings) {
		line := t.Fail(refusal, "leave it out of our values, where it would stop the start-up, and do without it")
		if ours != nil {
			line.Status = Warning
		}
		lines = append(lines, line)
	}
	if isTrue(karpenter.Settings["disable-leader-election"]) {
		lines = append(lines, t.Warn("Karpenter takes no lease, so nothing keeps both controllers from acting at once", "stop it before you set settings.takeOver"))
	}
	lease := func(in *Installation) string {
		return cmp.Or(in.Settings["leader-election-name"], takeover.DefaultLease)
	}
	if theirs := lease(karpenter); theirs != lease(f.deployment()) {
		lines = append(lines, t.Warn("Karpenter's lease is "+theirs+", which we would not hold", "give the controller --leader-election-name="+theirs))
	}
	// ReservedCapacity is on by default here too.
	for _, gate := range slices.Sorted(maps.Keys(gatesOn(karpenter.Settings["feature-gates"]))) {
		if ours != nil && !ours.Indirect && gate != "ReservedCapacity" && !gatesOn(ours.Settings["feature-gates"])[gate] {
			lines = append(lines, t.Warn("its gate "+gate+" is on, and ours is off", turnOn(gate)))
		}
	}
	if karpenter.Indirect {
		lines = append(lines, t.Skip(UnknownError{"some of its settings come from a ConfigMap or a Secret, which is not read", "compare those with docs/settings.md"}))
	}
	return orElse(lines, t.Pass("its settings are all accepted"))
}

// RemovalCommand removes what trial launches have made: one's, given a selector with its name, or all.
func RemovalCommand(selector string) string {
	return "kubectl delete pods,nodepools,ec2nodeclasses --all-namespaces --selector " + selector
}

func (f *Facts) judgeLeftovers() []Line {
	if len(f.Leftovers) == 0 {
		return nil
	}
	return []Line{Topic{Check: LaunchCleanup}.Warn("another check --launch is running, or was killed and left "+listed(f.Leftovers), RemovalCommand(TrialKey))}
}
