package awssim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

func noSuchEntity(format string, args ...any) *apiError {
	return &apiError{http.StatusNotFound, "NoSuchEntity", fmt.Sprintf(format, args...)}
}

func (s *Simulator) arnOfRole(name string, role Role) string {
	return s.arn("iam", "role"+cmp.Or(role.Path, "/")+name)
}

func (s *Simulator) getRole(c *call) (any, *apiError) {
	name := c.params.text("RoleName")
	role, exists := s.setup.Roles[name]
	switch {
	case !iamName.MatchString(name):
		return nil, refuse("ValidationError", "The specified value for roleName is invalid. It must contain only alphanumeric characters and/or the following: +=,.@_-")
	case !exists:
		return nil, noSuchEntity("The role with name %s cannot be found.", name)
	}
	type describedXML struct{ RoleName, Path, Arn, AssumeRolePolicyDocument string }
	// IAM encodes a policy as RFC 3986 has it, with %20 for a space.
	trust := strings.ReplaceAll(url.QueryEscape(role.Trust), "+", "%20")
	return struct{ Role describedXML }{describedXML{name, cmp.Or(role.Path, "/"), s.arnOfRole(name, role), trust}}, nil
}

func (s *Simulator) getOpenIDConnectProvider(c *call) (any, *apiError) {
	if arn := c.params.text("OpenIDConnectProviderArn"); !s.setup.OIDCProvider || arn != s.arn("iam", "oidc-provider/"+s.OIDCIssuer()) {
		return nil, noSuchEntity("OpenIDConnect Provider not found for arn %s", arn)
	}
	return struct {
		URL       string   `xml:"Url"`
		ClientIDs []string `xml:"ClientIDList>member"`
	}{s.OIDCIssuer(), []string{"sts.amazonaws.com"}}, nil
}

type resourceResultXML struct {
	Name     string   `xml:"EvalResourceName"`
	Decision string   `xml:"EvalResourceDecision"`
	Missing  []string `xml:"MissingContextValues>member"`
}

type evaluationXML struct {
	Action        string              `xml:"EvalActionName"`
	Decision      string              `xml:"EvalDecision"`
	Missing       []string            `xml:"MissingContextValues>member"`
	Organizations bool                `xml:"OrganizationsDecisionDetail>AllowedByOrganizations"`
	Resources     []resourceResultXML `xml:"ResourceSpecificResults>member"`
}

// simulatePrincipalPolicy knows only the condition keys that the request gives, as IAM's simulator does.
// Each action gets one result, whose decision is the strictest of its resources'.
func (s *Simulator) simulatePrincipalPolicy(c *call) (any, *apiError) {
	source := c.params.text("PolicySourceArn")
	name := path.Base(source)
	role, exists := s.setup.Roles[name]
	if !exists || source != s.arnOfRole(name, role) {
		return nil, noSuchEntity("The role with name %s cannot be found.", name)
	}
	asked, given := simulatedContext(c)
	resources := c.params.texts("ResourceArns.member")
	var results []evaluationXML
	for _, asked.action = range c.params.texts("ActionNames.member") {
		result := evaluationXML{Action: asked.action, Decision: "allowed", Organizations: !slices.Contains(s.setup.OrganizationDenies, asked.action)}
		decide := func(resource string) resourceResultXML {
			if asked.resource = resource; result.Organizations && s.roleAllows(name, role, asked) {
				return resourceResultXML{Name: resource, Decision: "allowed"}
			}
			result.Decision, result.Missing = "implicitDeny", missingKeys(role.Policy, given)
			return resourceResultXML{resource, result.Decision, result.Missing}
		}
		if result.Resources = convert(resources, decide); len(resources) == 0 {
			decide("*")
		}
		results = append(results, result)
	}
	return struct {
		Results     []evaluationXML `xml:"EvaluationResults>member"`
		IsTruncated bool
	}{Results: results}, nil
}

func simulatedContext(c *call) (a access, given sets.Set[string]) {
	a, given = access{keys: map[string]string{}, requestTags: map[string]string{}, resourceTags: map[string]string{}}, sets.New[string]()
	for _, entry := range c.params.items("ContextEntries.member") {
		key, value := entry.text("ContextKeyName"), entry.text("ContextKeyValues.member.1")
		given.Insert(key)
		switch kind, tag, _ := strings.Cut(key, "/"); kind {
		case "aws:RequestTag":
			a.requestTags[tag] = value
		case "aws:ResourceTag":
			a.resourceTags[tag] = value
		default:
			a.keys[key] = value
		}
	}
	return a, given
}

func (s *Simulator) roleAllows(name string, role Role, a access) bool {
	if role.Policy != nil {
		return role.Policy.allows(a)
	}
	return name == ControllerRole && !s.conditions.denied[a.action] &&
		!slices.ContainsFunc(s.policies, func(allows func(access) bool) bool { return !allows(a) })
}

// missingKeys are those of every statement, since IAM does not leave out the statements about other actions.
func missingKeys(policy *Policy, given sets.Set[string]) []string {
	keys := sets.New[string]()
	for _, statement := range cmp.Or(policy, &Policy{}).Statement {
		for _, conditions := range statement.Condition {
			keys = keys.Union(sets.KeySet(conditions))
		}
	}
	return sets.List(keys.Difference(given))
}
