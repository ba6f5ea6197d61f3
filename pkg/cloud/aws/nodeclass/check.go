package nodeclass

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
)

// check is the status, reason and message that one of a class's conditions should have.
type check struct {
	status          metav1.ConditionStatus
	reason, message string
}

// checks has a check for each condition type.
type checks map[string]check

var passed = check{status: metav1.ConditionTrue}

func failed(reason, message string) check { return check{metav1.ConditionFalse, reason, message} }

func waiting(reason, message string) check { return check{metav1.ConditionUnknown, reason, message} }

// checkLookup passes if a value is known, even an old one, unless the controller has lost the
// permission to look it up. The error is that of the latest call.
func checkLookup(what string, known bool, err error) check {
	failure := api.Classify(err)
	switch {
	case failure.Kind == api.AccessDenied:
		return failed("AccessDenied", "looking up "+what+": "+failure.Error())
	case known:
		return passed
	case err == nil:
		return waiting("AwaitingLookup", "looking up "+what)
	case failure.Kind == api.Transient:
		return waiting("LookupFailed", "looking up "+what+": "+failure.Error())
	default:
		return failed("LookupFailed", "looking up "+what+": "+failure.Error())
	}
}

// failIf turns a check that has passed into a failure. It is for a lookup that succeeded and found nothing.
func (c check) failIf(empty bool, reason, message string) check {
	if c == passed && empty {
		return failed(reason, message)
	}
	return c
}

// summarize does for the provisioner what the Ready condition does for users.
func (c checks) summarize(object *awsv1.EC2NodeClass) cloud.ClassStatus {
	status := cloud.ClassStatus{Exists: true, Ready: true, Generation: object.Generation}
	for _, conditionType := range object.ReadyDependencies() {
		switch result := c[conditionType]; result.status {
		case metav1.ConditionFalse:
			status.Ready, status.Pending, status.Message = false, false, result.message
			return status
		case metav1.ConditionUnknown:
			status.Ready, status.Pending, status.Message = false, true, cmp.Or(status.Message, result.message)
			status.LookupFailed = status.LookupFailed || result.reason == "LookupFailed"
		}
	}
	return status
}
