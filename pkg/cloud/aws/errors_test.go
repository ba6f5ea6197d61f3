package aws

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// Each code comes once as the call's error, and once among the errors of an answer.
func TestReactionsToErrors(t *testing.T) {
	const (
		pool    = "m5.xlarge on-demand a"
		quota   = "c5.2xlarge on-demand b, m5.xlarge on-demand a, m5.xlarge on-demand b"
		subnet  = "g5.xlarge on-demand a, m5.large on-demand a, m5.xlarge on-demand a, m5.xlarge spot a"
		profile = "Value (x) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name"
	)
	for _, test := range []struct {
		codes, message string
		capacityType   karpv1.Requirement
		noDryRun       bool
		ends           string
		unavailable    string
		event          string
	}{
		{codes: "InsufficientInstanceCapacity UnfulfillableCapacity Unsupported SpotMaxPriceTooLow InvalidFleetConfiguration InsufficientCapacity InsufficientHostCapacity",
			ends: "no capacity", unavailable: pool},
		{codes: "VcpuLimitExceeded MaxSpotInstanceCountExceeded MaxFleetCountExceeded InstanceLimitExceeded VolumeLimitExceeded",
			ends: "no capacity", unavailable: quota, event: "QuotaExceeded"},
		{codes: "InsufficientFreeAddressesInSubnet", ends: "no capacity", unavailable: subnet, event: "SubnetFull"},
		{codes: "AuthFailure.ServiceLinkedRoleCreationNotPermitted", capacityType: spot,
			ends: "no capacity", unavailable: "c5.2xlarge spot b, m5.xlarge spot a", event: "AWSServiceRoleForEC2Spot"},
		// Beside a dry run, a policy's denial of one override has a test of its own.
		{codes: "UnauthorizedOperation AccessDenied", noDryRun: true, ends: "class not ready", event: "lacks the permission ec2:CreateFleet"},
		{codes: "AuthFailure PendingVerification", ends: "class not ready", event: "AccessDenied"},
		{codes: "InvalidAMIID.NotFound InvalidUserData.Malformed", ends: "class not ready", event: "LaunchRefused"},
		{codes: "InvalidParameterCombination", ends: "no capacity", unavailable: pool, event: "LaunchRefused"},
		{codes: "InvalidLaunchTemplateName.NotFoundException InvalidLaunchTemplateId.NotFound", ends: "call again"},
		{codes: "InvalidParameterValue", message: profile, ends: "call again"},
		{codes: "RequestLimitExceeded InternalError Unavailable SomethingNew", ends: "call again"},
	} {
		for code := range strings.FieldsSeq(test.codes) {
			for _, inside := range []bool{false, true} {
				t.Run(code, func(t *testing.T) {
					inWorld(t, func(w *world) {
						w.options.DisableDryRun = test.noDryRun
						w.ready(nil)
						capacityType := onDemand
						if test.capacityType.Key != "" {
							capacityType = test.capacityType
						}
						w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: code, Message: test.message, InFleetErrors: inside})
						claim := w.claim(ofType("m5.xlarge"), inZone(zoneA), capacityType)
						w.expectOutcomes(w.launchAll(claim), map[string]int{test.ends: 1})
						w.pass(time.Second)
						if test.event != "" {
							w.expectEvent(test.event)
						}
						if test.ends == "class not ready" {
							w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionFalse, code)
							w.pass(rejectionTime)
						}
						w.check(w.unavailable() == test.unavailable, "unavailable: %q, want %q", w.unavailable(), test.unavailable)

						w.sim.ClearFaults()
						if test.unavailable != "" {
							w.pass(catalog.BlockTime)
						}
						w.launch(claim)
						w.expectInstances(1)
					})
				})
			}
		}
	}
}

// unavailable lists which of a few offerings cannot be had.
func (w *world) unavailable() string {
	var found []string
	for _, name := range []string{
		"c5.2xlarge on-demand b", "c5.2xlarge spot b", "g5.xlarge on-demand a",
		"m5.large on-demand a", "m5.xlarge on-demand a", "m5.xlarge on-demand b", "m5.xlarge spot a",
	} {
		if f := strings.Fields(name); w.offering(f[0], "us-east-1"+f[2], offering.CapacityType(f[1])).Unavailable != "" {
			found = append(found, name)
		}
	}
	return strings.Join(found, ", ")
}

func TestAnUnknownErrorEndsInAFallback(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "SomethingNew", InFleetErrors: true})
		claim := w.claim(ofType("m5.xlarge"), inZone(zoneA), onDemand)
		for _, want := range []string{"call again", "call again", "no capacity"} {
			w.expectOutcomes(w.launchAll(claim), map[string]int{want: 1})
		}
		w.check(strings.Contains(w.offering("m5.xlarge", zoneA, offering.OnDemand).Unavailable, "SomethingNew"), "the offering does not name the error")
	})
}

func TestAPolicyThatForbidsSomeTypes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.DenyTypes("m5.large", "m5.xlarge", "m6g.large", "t3.large", "c5.large")
		w.addPool(ofType("c5.2xlarge"))
		w.ready(nil)
		w.expectOutcomes(w.launchAll(w.claim(ofType("m5.xlarge"), inZone(zoneA), onDemand)), map[string]int{"no capacity": 1})
		w.expectEvent("a service control policy forbids ec2:RunInstances on arn:")
		w.pass(10 * time.Second)
		w.check(w.unavailable() == "m5.xlarge on-demand a", "unavailable: %s", w.unavailable())
		w.node(ofType("c5.2xlarge"), onDemand)
	})
}

func TestAPermissionThatIsTakenAway(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Deny("iam:PassRole")
		claim := w.claim(ofType("m5.xlarge"), onDemand)
		w.expectOutcomes(w.launchAll(claim), map[string]int{"no capacity": 1})
		w.pass(10 * time.Second)
		w.expectCondition(awsv1.ConditionValidationSucceeded, metav1.ConditionFalse, "iam:PassRole on arn:aws:iam::111122223333:role/KarpenterNodeRole-sandbox")
		w.sim.Allow("iam:PassRole")
		w.pass(time.Minute)
		w.launch(claim)
	})
}

func TestAnInstanceThatCannotStartIsReported(t *testing.T) {
	withClass(t, func(w *world) {
		w.must(w.Terminate(w.process, w.node(ofType("m5.large"), onDemand).Status.ProviderID))
		w.pass(3 * time.Minute)
		w.check(len(w.events) == 1, "events: %q", w.events)
		w.sim.FailBoots("Client.InvalidKMSKey.InvalidState")
		w.node(ofType("m5.large"), onDemand)
		w.pass(3 * time.Minute)
		w.expectEvent("InstanceFailed: EC2 ended an instance of the class: Client.InvalidKMSKey.InvalidState")
	})
}
