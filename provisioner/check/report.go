package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// maxListed keeps a list within a message short.
const maxListed = 8

// Status is the outcome of a line.
type Status string

// The outcomes. A warning is for what works, but worse than it could.
const (
	Passed     Status = "passed"
	Warning    Status = "warning"
	NotChecked Status = "notChecked"
	Failed     Status = "failed"
)

// ID names a check. A report may have several lines for one.
type ID string

// The checks, in the order of a report.
const (
	KubernetesVersion  ID = "kubernetes-version"
	EKSCluster         ID = "eks-cluster"
	AuthenticationMode ID = "authentication-mode"
	ControllerRole     ID = "controller-role"
	ControllerRights   ID = "controller-rights"
	NodeRole           ID = "node-role"
	NodeAccess         ID = "node-access"
	Subnets            ID = "subnets"
	SecurityGroups     ID = "security-groups"
	Images             ID = "images"
	Queue              ID = "queue"
	QueueRules         ID = "queue-rules"
	SpotRole           ID = "spot-role"
	Placement          ID = "placement"
	DaemonSets         ID = "daemonsets"
	KarpenterObjects   ID = "karpenter-objects"
	KarpenterSettings  ID = "karpenter-settings"
	LaunchPool         ID = "launch-pool"
	LaunchNode         ID = "launch-node"
	LaunchPod          ID = "launch-pod"
	LaunchCleanup      ID = "launch-cleanup"
)

// Topic is what a line is about.
type Topic struct {
	Check ID `json:"check"`
	// Subject names an object, where a check looks at several.
	Subject string `json:"subject,omitempty"`
}

// Line is one finding. Each has a remedy unless it has passed.
type Line struct {
	Topic

	Status  Status `json:"status"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Pass returns a line that has passed.
func (t Topic) Pass(message string) Line { return t.line(Passed, message, "") }

// Warn returns a warning.
func (t Topic) Warn(message, remedy string) Line { return t.line(Warning, message, remedy) }

// Fail returns a line that has failed.
func (t Topic) Fail(message, remedy string) Line { return t.line(Failed, message, remedy) }

// Skip returns a line that is not checked, because of an error in reading what it needs.
func (t Topic) Skip(err error) Line {
	why := Explain(err)
	return t.line(NotChecked, why.Cause, why.Remedy)
}

func (t Topic) line(status Status, message, remedy string) Line {
	return Line{t, status, decode.OneLine(message), remedy}
}

// UnknownError says why a fact is not known, and what would make it so.
type UnknownError struct{ Cause, Remedy string }

func (e UnknownError) Error() string { return e.Cause }

// Explain words an error of AWS or of the API server for the user whose credentials met it.
func Explain(err error) UnknownError {
	if unknown, ok := errors.AsType[UnknownError](err); ok {
		return unknown
	}
	switch failure := api.Classify(err); {
	case failure.LacksPermission():
		// IAM has another name for EventBridge than the SDK has.
		return UnknownError{"your AWS credentials may not call " + strings.Replace(failure.Action, "eventbridge:", "events:", 1), "run check with credentials that may"}
	case apierrors.IsForbidden(err):
		return UnknownError{err.Error(), "run check as a Kubernetes user who may"}
	default:
		return UnknownError{failure.Error(), "run check again once that is resolved"}
	}
}

// Report is the answer of check.
type Report struct {
	// Result is the worst status of any line: failed, then notChecked, then warning.
	Result  Status `json:"result"`
	Cluster string `json:"cluster,omitempty"`
	Region  string `json:"region,omitempty"`
	// Caller is whose AWS credentials were used.
	Caller string `json:"caller,omitempty"`
	// Notes say what was assumed.
	Notes []string `json:"notes,omitempty"`
	Lines []Line   `json:"lines"`
}

// Add appends lines, and brings the result up to date.
func (r *Report) Add(lines ...Line) {
	r.Lines = append(r.Lines, lines...)
	for _, status := range []Status{Passed, Warning, NotChecked, Failed} {
		if r.Count(status) > 0 {
			r.Result = status
		}
	}
}

// Count returns the number of lines with a status.
func (r *Report) Count(status Status) (n int) {
	for _, line := range r.Lines {
		if line.Status == status {
			n++
		}
	}
	return n
}

var statusText = map[Status]string{Passed: "passed", Warning: "WARNING", NotChecked: "NOT CHECKED", Failed: "FAILED"}

// Text is the report for people.
func (r *Report) Text() string {
	var b strings.Builder
	if r.Cluster != "" && r.Caller != "" {
		fmt.Fprintf(&b, "Cluster %s in %s, as %s\n", r.Cluster, r.Region, r.Caller)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&b, note)
	}
	if b.Len() > 0 {
		fmt.Fprintln(&b)
	}
	const row = "%-12s %-20s %s\n"
	for _, line := range r.Lines {
		message := line.Message
		if line.Subject != "" {
			message = line.Subject + ": " + message
		}
		fmt.Fprintf(&b, row, statusText[line.Status], line.Check, message)
		if line.Remedy != "" {
			fmt.Fprintf(&b, row, "", "  remedy:", line.Remedy)
		}
	}
	fmt.Fprintf(&b, "\n%d passed, %d failed, %d with a warning, %d not checked\n", r.Count(Passed), r.Count(Failed), r.Count(Warning), r.Count(NotChecked))
	return b.String()
}

// orElse returns the lines, or the other if there are none.
func orElse(lines []Line, other Line) []Line {
	if len(lines) == 0 {
		return []Line{other}
	}
	return lines
}

// listed joins the first few items, without repeats.
func listed(items []string) string {
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if more := len(items) - maxListed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), more)
	}
	return strings.Join(items, ", ")
}
