package api

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

const (
	codeDryRun = "DryRunOperation"
	// codeUnfulfillable is a shortage of spot capacity, but also what a fleet gives for the overrides that another error has stopped.
	codeUnfulfillable = "UnfulfillableCapacity"
)

// ErrorKind sorts AWS's errors by the reaction that they call for.
type ErrorKind int

// The kinds of error.
const (
	// Unknown is an error with a code that is not listed here.
	Unknown ErrorKind = iota
	// Transient is throttling, a server error or no answer. The call may have taken effect.
	Transient
	// InsufficientCapacity means that EC2 has no such instance to sell in the zone.
	InsufficientCapacity
	// ReservationFull means that every instance of a capacity reservation is in use.
	ReservationFull
	// QuotaExceeded means that the account has reached a limit, most often one of vCPUs.
	QuotaExceeded
	// SubnetFull means that a subnet has too few free addresses.
	SubnetFull
	// NoSpotRole means that the account lacks the service-linked role that spot instances need.
	NoSpotRole
	// AccessDenied is a missing permission, or credentials that AWS does not accept.
	AccessDenied
	// TemplateMissing is a launch template that was deleted, or is too new for EC2 to know it.
	TemplateMissing
	// ProfileUnknown is an instance profile that EC2 does not know, most often because it is new.
	ProfileUnknown
	// Misconfigured is a parameter that EC2 rejects, which comes from the node class.
	Misconfigured
	// TokenMismatch proves that an earlier call with the same client token reached EC2.
	TokenMismatch
)

var kinds = map[string]ErrorKind{
	"InsufficientInstanceCapacity": InsufficientCapacity,
	"InsufficientCapacity":         InsufficientCapacity,
	"InsufficientHostCapacity":     InsufficientCapacity,
	codeUnfulfillable:              InsufficientCapacity,
	"Unsupported":                  InsufficientCapacity,
	"SpotMaxPriceTooLow":           InsufficientCapacity,
	"InvalidFleetConfiguration":    InsufficientCapacity,

	"ReservationCapacityExceeded": ReservationFull,

	"VcpuLimitExceeded":            QuotaExceeded,
	"MaxSpotInstanceCountExceeded": QuotaExceeded,
	"MaxFleetCountExceeded":        QuotaExceeded,
	"InstanceLimitExceeded":        QuotaExceeded,
	"VolumeLimitExceeded":          QuotaExceeded,

	"InsufficientFreeAddressesInSubnet": SubnetFull,

	"AuthFailure.ServiceLinkedRoleCreationNotPermitted": NoSpotRole,

	"UnauthorizedOperation":       AccessDenied,
	"AccessDenied":                AccessDenied,
	"AccessDeniedException":       AccessDenied,
	"AuthFailure":                 AccessDenied,
	"PendingVerification":         AccessDenied,
	"InvalidClientTokenId":        AccessDenied,
	"UnrecognizedClientException": AccessDenied,
	"InvalidIdentityToken":        AccessDenied,

	"InvalidLaunchTemplateName.NotFoundException": TemplateMissing,
	"InvalidLaunchTemplateId.NotFound":            TemplateMissing,

	"IdempotentParameterMismatch": TokenMismatch,

	"RequestLimitExceeded":  Transient,
	"Throttling":            Transient,
	"ThrottlingException":   Transient,
	"RequestExpired":        Transient,
	"ExpiredToken":          Transient,
	"ExpiredTokenException": Transient,
	"IDPCommunicationError": Transient,
	"InternalError":         Transient,
	"InternalFailure":       Transient,
	"ServerInternal":        Transient,
	"ServiceUnavailable":    Transient,
	"Unavailable":           Transient,
}

var (
	misconfigurations = []string{
		"InvalidAMIID", "InvalidUserData", "InvalidParameter", "InvalidBlockDeviceMapping", "InvalidSnapshot",
		"InvalidGroup", "InvalidSecurityGroupI", "InvalidSubnetID", "InvalidPlacementGroup", "TagLimitExceeded",
		"UnsupportedOperation",
	}
	namesProfile  = regexp.MustCompile(`(?i)instance ?profile`)
	namesResource = regexp.MustCompile(`on resource: (arn:\S*[^\s.])`)
	namesAction   = regexp.MustCompile(`not authorized to perform:? ([a-z0-9-]+:[A-Za-z]+)`)
)

// Error is an error of a call, or one of the errors in a fleet's answer.
type Error struct {
	Kind ErrorKind
	// Code is empty if AWS did not answer.
	Code    string
	Message string
	// Action is the IAM action of the call.
	Action string
}

// Classify turns any error from this package into an Error. Nil gives the zero value.
func Classify(err error) Error {
	if err == nil {
		return Error{}
	}
	if failure, ok := errors.AsType[Error](err); ok {
		return failure
	}
	failure := Error{Kind: Transient, Message: err.Error()}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		failure = newError(answer.ErrorCode(), answer.ErrorMessage())
		if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failure.Kind == Unknown {
			if status := response.HTTPStatusCode(); status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
				failure.Kind = Transient
			}
		}
	}
	if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		failure.Action = actionName(operation.ServiceID, operation.OperationName)
		// A failure to get credentials is wrapped in the call that needed them, and is the real cause.
		if inner, ok := errors.AsType[*smithy.OperationError](operation.Err); ok {
			failure.Action = actionName(inner.ServiceID, inner.OperationName)
		}
	}
	return failure
}

func newError(code, message string) Error {
	failure := Error{Kind: kinds[code], Code: code, Message: message}
	switch {
	case code == "InvalidParameterValue" && namesProfile.MatchString(message):
		failure.Kind = ProfileUnknown
	case slices.ContainsFunc(misconfigurations, func(prefix string) bool { return strings.HasPrefix(code, prefix) }):
		failure.Kind = Misconfigured
	}
	return failure
}

// Error leaves out request IDs and encoded messages, so that the text in a condition does not change
// each time the call fails.
func (e Error) Error() string {
	switch {
	case e.LacksPermission():
		return e.explainDenial()
	case e.Code == "":
		return e.Message
	default:
		return fmt.Sprintf("%s: %s: %.500s", e.Action, e.Code, e.Message)
	}
}

// explainDenial says which policy to look at, since the role may well have the action for other resources.
func (e Error) explainDenial() string {
	action := e.deniedAction(e.Action)
	if strings.HasPrefix(action, "sts:AssumeRole") {
		return fmt.Sprintf("the trust policy of the controller's role does not allow %s (%s)", action, e.Code)
	}
	if match := namesResource.FindStringSubmatch(e.Message); match != nil {
		action += " on " + match[1]
	}
	switch {
	case strings.Contains(e.Message, "service control policy"):
		return fmt.Sprintf("a service control policy forbids %s (%s)", action, e.Code)
	case strings.Contains(e.Message, "explicit deny"):
		return fmt.Sprintf("a policy explicitly denies the controller's role %s (%s)", action, e.Code)
	default:
		return fmt.Sprintf("the controller's role lacks the permission %s (%s)", action, e.Code)
	}
}

// IsShortage reports whether the request was valid, and EC2 lacked something to fulfil it with.
func (e Error) IsShortage() bool {
	return e.Kind == InsufficientCapacity || e.Kind == ReservationFull || e.Kind == QuotaExceeded || e.Kind == SubnetFull || e.Kind == NoSpotRole
}

// MayConcernType reports whether a misconfiguration may be one that other instance types do not share.
func (e Error) MayConcernType() bool {
	return e.Kind == Misconfigured && (strings.HasPrefix(e.Code, "InvalidParameter") || e.Code == "UnsupportedOperation")
}

// ConcernsImage reports whether a misconfiguration is one that all types with the same image share, and others may not.
func (e Error) ConcernsImage() bool { return e.Code == "InvalidBlockDeviceMapping" }

// Is makes a transient error match cloud.ErrUnavailable.
func (e Error) Is(target error) bool { return e.Kind == Transient && target == cloud.ErrUnavailable }

// ServerError reports whether AWS has answered that it failed, as opposed to not answering or turning the call away.
func (e Error) ServerError() bool {
	return e.Kind == Transient && e.Code != "" && !e.Throttled() && !strings.Contains(e.Code, "Expired") && e.Code != "IDPCommunicationError"
}

// Throttled reports whether the call was turned away before it could take effect.
func (e Error) Throttled() bool {
	return e.Code == "RequestLimitExceeded" || strings.HasPrefix(e.Code, "Throttling")
}

// NoSuchInstance reports whether EC2 does not know an instance that the call named.
func (e Error) NoSuchInstance() bool { return strings.HasPrefix(e.Code, "InvalidInstanceID.") }

// LacksPermission reports whether a policy denied the call, as opposed to a problem with the credentials or the account.
func (e Error) LacksPermission() bool {
	return e.Code == "UnauthorizedOperation" || strings.HasPrefix(e.Code, "AccessDenied")
}

// deniedAction prefers the action in AWS's message: a fleet, say, also needs iam:PassRole.
func (e Error) deniedAction(call string) string {
	if match := namesAction.FindStringSubmatch(e.Message); match != nil {
		return match[1]
	}
	return call
}

// ignoreCodes returns nil for an error with one of the codes.
func ignoreCodes(err error, codes ...string) error {
	if slices.Contains(codes, Classify(err).Code) {
		return nil
	}
	return err
}
