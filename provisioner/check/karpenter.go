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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/userdata"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// judgeObjects finds the pools, classes, overlays and buffers that would not be acted on as they are written.
func judgeObjects(f *Facts) (lines []Line) {
	t := Topic{Check: KarpenterObjects}
	if versions := f.Objects.Versions.Value; slices.Contains(versions, "v1beta1") && !slices.Contains(versions, "v1") {
		return []Line{t.Fail("the cluster serves karpenter.sh only as "+listed(versions), "upgrade Karpenter and its CRDs to 1.0 or later first")}
	}
	for _, err := range []error{f.Objects.Versions.Err, f.Objects.Pools.Err, f.Objects.Classes.Err, f.Objects.Overlays.Err, f.Objects.Buffers.Err} {
		if err != nil {
			lines = append(lines, t.Skip(err))
		}
	}
	for i := range f.Objects.Pools.Value {
		lines = append(lines, judgePool(f, &f.Objects.Pools.Value[i])...)
	}
	for _, class := range f.Objects.Classes.Value {
		lines = append(lines, judgeFields(class.topic(KarpenterObjects), class.Unread.Errors(), append(class.Unread.Ignored(), userdata.Ignored(class.EC2NodeClass)...))...)
		if fault := sizing.CheckKubelet(class.EC2NodeClass); fault != nil {
			lines = append(lines, class.topic(KarpenterObjects).Fail(fault.Message, changeField))
		}
	}
	for _, overlay := range f.Objects.Overlays.Value {
		lines = append(lines, judgeFields(Topic{KarpenterObjects, "NodeOverlay " + overlay.Name}, overlay.Validate(), overlay.Unread.Ignored())...)
	}
	for _, buffer := range f.Objects.Buffers.Value {
		lines = append(lines, judgeFields(Topic{KarpenterObjects, "CapacityBuffer " + buffer.Namespace + "/" + buffer.Name}, buffer.Unread.Errors(), buffer.Unread.Ignored())...)
	}
	return orElse(append(lines, judgeGatesInUse(f)...), t.Pass("every field of the pools, classes, overlays and buffers is honoured"))
}

const changeField = "change or remove the field"

func judgeFields(t Topic, invalid field.ErrorList, ignored []string) (lines []Line) {
	for _, err := range invalid {
		lines = append(lines, t.Fail(err.Error(), changeField))
	}
	for _, note := range ignored {
		lines = append(lines, t.Warn(note, "remove the field, if you can do without it"))
	}
	return lines
}

func judgePool(f *Facts, pool *karpv1.NodePool) []Line {
	t, ref := Topic{KarpenterObjects, "NodePool " + pool.Name}, pool.Spec.Template.Spec.NodeClassRef
	if !ref.IsEC2NodeClass() {
		return []Line{t.Warn(fmt.Sprintf("it names a %s of %s, so it and its nodes are left alone", ref.Kind, ref.Group), "keep its own controller running, or name an EC2NodeClass")}
	}
	lines := judgeFields(t, pool.Validate(), pool.Unread.Ignored())
	for _, err := range pool.ValidateBudgets() {
		lines = append(lines, t.Warn(err.Error()+", so no node of this pool is disrupted by choice", changeField))
	}
	for _, err := range slices.Concat(pool.ValidateLimits(), pool.ValidateDefaultSpread()) {
		lines = append(lines, t.Warn(err.Error()+", so it is ignored", changeField))
	}
	for _, err := range pool.ValidateKubeletConversion() {
		lines = append(lines, t.Fail(err.Error()+", so it is ignored", "move its settings to spec.kubelet of EC2NodeClass "+ref.Name+", and remove the annotation"))
	}
	if f.Objects.Classes.Err == nil && f.Objects.classOf(pool) == nil {
		lines = append(lines, t.Fail("its EC2NodeClass "+ref.Name+" does not exist", "create the class, or give its file with -f"))
	}
	return lines
}

func turnOn(gate string) string {
	return "set the chart's settings.featureGates." + strings.ToLower(gate[:1]) + gate[1:] + "=true"
}

func judgeGatesInUse(f *Facts) (lines []Line) {
	ours := f.Controller.deployment()
	for _, gate := range f.Objects.gatesInUse() {
		t, message := Topic{KarpenterObjects, gate.Sign}, fmt.Sprintf("it needs the gate %s, without which %s", gate.Name, gate.EffectIfOff())
		switch {
		case gatesOn(ours.Settings["feature-gates"])[gate.Name]:
		case f.Controller.Installed.Err != nil || f.Controller.runsOutside() || ours.Indirect:
			lines = append(lines, t.Skip(UnknownError{message + "; the controller's gates could not be read", turnOn(gate.Name)}))
		case f.Controller.Installed.Value.Ours != nil:
			lines = append(lines, t.Fail(message+"; the gate is off", turnOn(gate.Name)))
		default:
			lines = append(lines, t.Warn(message+"; the gate is off by default", turnOn(gate.Name)))
		}
	}
	return lines
}

// judgeSettings finds what Karpenter's Deployment asks for that would be refused, or would be lost.
func judgeSettings(f *Facts, release Release) (lines []Line) {
	t, karpenter, ours := Topic{Check: KarpenterSettings}, f.Controller.Installed.Value.Karpenter, f.Controller.Installed.Value.Ours
	switch {
	case f.Controller.Installed.Err != nil:
		return []Line{t.Skip(f.Controller.Installed.Err)}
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
	if theirs := lease(karpenter); theirs != lease(f.Controller.deployment()) {
		lines = append(lines, t.Warn("Karpenter's lease is "+theirs+", which we would not hold", "give the controller --leader-election-name="+theirs))
	}
	// ReservedCapacity is on by default here too.
	for _, gate := range slices.Sorted(maps.Keys(gatesOn(karpenter.Settings["feature-gates"]))) {
		if ours != nil && !ours.Indirect && gate != "ReservedCapacity" && !gatesOn(ours.Settings["feature-gates"])[gate] {
			lines = append(lines, t.Warn("its gate "+gate+" is on, and ours is off", turnOn(gate)))
		}
	}
	// Karpenter had the gate off until 1.6, and lacked it before 1.3. Its chart states the gate wherever there is one.
	theirGates, stated := karpenter.Settings["feature-gates"]
	ourGates := "ReservedCapacity=true," + f.Controller.deployment().Settings["feature-gates"]
	if (stated || !karpenter.Indirect) && !gatesOn(theirGates)["ReservedCapacity"] && gatesOn(ourGates)["ReservedCapacity"] {
		lines = append(lines, t.Warn("it does not turn on the gate ReservedCapacity, so its nodes fill open capacity reservations; ours would leave those unused, and still billed",
			"if you have any, select them in the class's spec.capacityReservationSelectorTerms and allow the capacity type reserved, or set the chart's settings.featureGates.reservedCapacity=false"))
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

func judgeLeftovers(f *Facts) []Line {
	if len(f.Objects.Leftovers) == 0 {
		return nil
	}
	return []Line{Topic{Check: LaunchCleanup}.Warn("another check --launch is running, or was killed and left "+listed(f.Objects.Leftovers), RemovalCommand(TrialKey))}
}
