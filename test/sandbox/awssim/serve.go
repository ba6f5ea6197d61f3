package awssim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// EC2 refuses oversized requests; where exactly is not documented.
const maxRequestBytes = 1 << 20

// call is one request, decoded as far as its protocol allows.
type call struct {
	ctx     context.Context
	service string
	name    string
	region  string
	// form and params hold a query-protocol request, body a JSON one, and resource the name in a REST path.
	form     url.Values
	params   *params
	body     []byte
	resource string
	// item is the name of something within the resource, such as a cluster's access entry.
	item string
	// byOperator is whether OperatorKey signed the request.
	byOperator bool
	// fleetError is an injected fault that CreateFleet reports for every override.
	fleetError *apiError
}

func (c *call) action() string { return c.service + ":" + c.name }

// handler performs an action and returns the document to send.
type handler func(*Simulator, *call) (any, *apiError)

var handlers = map[string]handler{
	"ec2:CreateFleet":                    (*Simulator).createFleet,
	"ec2:CreateLaunchTemplate":           (*Simulator).createLaunchTemplate,
	"ec2:CreateTags":                     (*Simulator).createTags,
	"ec2:DeleteLaunchTemplate":           (*Simulator).deleteLaunchTemplate,
	"ec2:DescribeCapacityReservations":   (*Simulator).describeCapacityReservations,
	"ec2:DescribeImages":                 (*Simulator).describeImages,
	"ec2:DescribeInstanceStatus":         (*Simulator).describeInstanceStatus,
	"ec2:DescribeInstanceTypeOfferings":  (*Simulator).describeInstanceTypeOfferings,
	"ec2:DescribeInstanceTypes":          (*Simulator).describeInstanceTypes,
	"ec2:DescribeInstances":              (*Simulator).describeInstances,
	"ec2:DescribeLaunchTemplates":        (*Simulator).describeLaunchTemplates,
	"ec2:DescribePlacementGroups":        (*Simulator).describePlacementGroups,
	"ec2:DescribeSecurityGroups":         (*Simulator).describeSecurityGroups,
	"ec2:DescribeSpotPriceHistory":       (*Simulator).describeSpotPriceHistory,
	"ec2:DescribeSubnets":                (*Simulator).describeSubnets,
	"ec2:RebootInstances":                (*Simulator).rebootInstances,
	"ec2:RunInstances":                   (*Simulator).runInstances,
	"ec2:TerminateInstances":             (*Simulator).terminateInstances,
	"iam:AddRoleToInstanceProfile":       (*Simulator).addRoleToInstanceProfile,
	"iam:CreateInstanceProfile":          (*Simulator).createInstanceProfile,
	"iam:DeleteInstanceProfile":          (*Simulator).deleteInstanceProfile,
	"iam:GetInstanceProfile":             (*Simulator).getInstanceProfile,
	"iam:ListInstanceProfiles":           (*Simulator).listInstanceProfiles,
	"iam:RemoveRoleFromInstanceProfile":  (*Simulator).removeRoleFromInstanceProfile,
	"iam:TagInstanceProfile":             (*Simulator).tagInstanceProfile,
	"sts:GetCallerIdentity":              (*Simulator).getCallerIdentity,
	"ssm:GetParameter":                   (*Simulator).getParameter,
	"pricing:GetProducts":                (*Simulator).getProducts,
	"eks:DescribeCluster":                (*Simulator).describeCluster,
	"arc-zonal-shift:GetManagedResource": (*Simulator).getManagedResource,
	"sqs:ChangeMessageVisibility":        (*Simulator).changeMessageVisibility,
	"sqs:DeleteMessage":                  (*Simulator).deleteMessage,
	"sqs:DeleteMessageBatch":             (*Simulator).deleteMessageBatch,
	"sqs:GetQueueUrl":                    (*Simulator).getQueueURL,
	"sqs:ReceiveMessage":                 (*Simulator).receiveMessage,

	// These read the Setup.
	"eks:DescribeAccessEntry":            (*Simulator).describeAccessEntry,
	"eks:DescribePodIdentityAssociation": (*Simulator).describePodIdentityAssociation,
	"eks:ListClusters":                   (*Simulator).listClusters,
	"eks:ListPodIdentityAssociations":    (*Simulator).listPodIdentityAssociations,
	"events:DescribeRule":                (*Simulator).describeRule,
	"events:ListRuleNamesByTarget":       (*Simulator).listRuleNamesByTarget,
	"events:ListTargetsByRule":           (*Simulator).listTargetsByRule,
	"events:TestEventPattern":            (*Simulator).testEventPattern,
	"iam:GetOpenIDConnectProvider":       (*Simulator).getOpenIDConnectProvider,
	"iam:GetRole":                        (*Simulator).getRole,
	"iam:SimulatePrincipalPolicy":        (*Simulator).simulatePrincipalPolicy,
	"sqs:GetQueueAttributes":             (*Simulator).getQueueAttributes,
	"sqs:ListQueues":                     (*Simulator).listQueues,
}

var (
	credentialScope = regexp.MustCompile(`Credential=[^/]+/\d+/([^/]+)/([^/]+)/aws4_request`)
	restActions     = map[string]string{"clusters": "DescribeCluster", "managedresources": "GetManagedResource"}
	errReplyLost    = errors.New("connection reset before the reply")
)

// ServeHTTP answers one AWS request.
func (s *Simulator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, err := s.answer(r)
	if err != nil {
		panic(http.ErrAbortHandler) // This is how a handler drops its connection.
	}
	maps.Copy(w.Header(), reply.header)
	w.WriteHeader(reply.status)
	_, _ = w.Write(reply.body) // A client that has gone needs no reply.
}

// HTTPClient returns a client whose every request goes to the simulator, through no socket.
func (s *Simulator) HTTPClient() *http.Client { return &http.Client{Transport: transport{s}} }

type transport struct{ sim *Simulator }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer func() { _ = r.Body.Close() }()
	}
	reply, err := t.sim.answer(r)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode:    reply.status,
		Header:        reply.header,
		Body:          io.NopCloser(bytes.NewReader(reply.body)),
		ContentLength: int64(len(reply.body)),
		Request:       r,
	}, nil
}

// answer returns an error only when no reply is to be sent.
func (s *Simulator) answer(r *http.Request) (reply, error) {
	c, err := readCall(r)
	if err != nil {
		return reply{}, err
	}
	document, fault, refusal := s.perform(c)
	if fault.Delay > 0 {
		timer := time.NewTimer(fault.Delay)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-s.closed:
		case <-c.ctx.Done():
		}
	}
	switch {
	case c.ctx.Err() != nil:
		return reply{}, c.ctx.Err()
	case fault.LoseReply:
		return reply{}, errReplyLost
	case refusal != nil:
		return c.encodeError(refusal)
	default:
		return c.encode(document)
	}
}

func readCall(r *http.Request) (*call, error) {
	c := &call{ctx: r.Context()}
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	if r.Body != nil {
		var err error
		if c.body, err = io.ReadAll(io.LimitReader(r.Body, maxRequestBytes+1)); err != nil {
			return nil, err
		}
	}
	if scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
		c.region, c.service = scope[1], scope[2]
		c.byOperator = strings.HasPrefix(scope[0], "Credential="+OperatorKey+"/")
	}
	switch protocolOf(c.service) {
	case ec2Query, awsQuery:
		c.form, _ = url.ParseQuery(string(c.body)) // What does not parse is missed by the handler.
		c.params = parseParams(c.form)
		c.name = c.form.Get("Action")
	case awsJSON:
		_, c.name, _ = strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	case restJSON:
		collection, resource, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		c.name, c.resource = r.Method+" "+r.URL.Path, resource
		if name, known := restActions[collection]; known && r.Method == http.MethodGet {
			c.name = name
		}
		c.routeEKS(r)
	}
	return c, nil
}

func (s *Simulator) perform(c *call) (document any, fault Fault, refusal *apiError) {
	defer s.lock()()
	s.conditions.calls[c.action()]++
	if refusal = s.admit(c); refusal != nil {
		return nil, Fault{}, refusal
	}
	fault = s.conditions.nextFault(c)
	defer func() {
		if fault.Struck != nil && (fault.Code != "" || refusal == nil) {
			fault.Struck()
		}
	}()
	if fault.Code != "" {
		if !fault.InFleetErrors {
			return nil, fault, fault.apiError()
		}
		c.fleetError = fault.apiError()
	}
	document, refusal = handlers[c.action()](s, c)
	return document, fault, refusal
}

// admit makes the checks that come before any action.
func (s *Simulator) admit(c *call) *apiError {
	switch {
	case c.service == "":
		return &apiError{http.StatusUnauthorized, "AuthFailure", "The request is not signed."}
	case !s.servesRegion(c.service, c.region):
		return &apiError{http.StatusForbidden, "SignatureDoesNotMatch", fmt.Sprintf("This account has no %s endpoint in %s.", c.service, c.region)}
	case len(c.body) > maxRequestBytes:
		return refuse("InvalidInput", "The request is too large.")
	case handlers[c.action()] == nil:
		return refuse("InvalidAction", "The simulator does not serve %s.", c.action())
	case !s.takeRequestToken(c):
		return throttled()
	}
	if refusal := s.authorizeCall(c); refusal != nil {
		return refusal
	}
	if c.service == "ec2" && strings.HasPrefix(c.name, "Describe") {
		return c.dryRun()
	}
	return nil
}

func (s *Simulator) servesRegion(service, region string) bool {
	switch service {
	case "iam", "sts":
		return true
	case "pricing":
		return slices.Contains(pricingRegions[s.partition()], region)
	default:
		return region == s.region
	}
}

// dryRun returns the answer to a dry run that would have been permitted, or nil for a real call.
func (c *call) dryRun() *apiError {
	if !c.params.flag("DryRun") {
		return nil
	}
	return &apiError{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
}
