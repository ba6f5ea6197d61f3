package check

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// truth has a third value, for a condition that cannot be decided here. With the values in this order, min is "and" and max is "or".
type truth int

const (
	no truth = iota
	perhaps
	yes
)

func truthOf(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

// request is a call on a resource that has a policy of its own: a role, or a queue. IAM's simulator does not evaluate those.
type request struct {
	// kind is that of the principal: Service or Federated.
	kind, principal  string
	action, resource string
	// keys are the condition keys that are known. A condition on any other may or may not hold.
	keys map[string]string
}

// oneOrMore is a list, which a policy may write as its only item.
type oneOrMore[T any] []T

func (l *oneOrMore[T]) UnmarshalJSON(data []byte) error {
	if !strings.HasPrefix(string(data), "[") {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]T)(l))
}

type statement struct {
	Effect                  string
	Principal, NotPrincipal json.RawMessage
	Action, NotAction       oneOrMore[string]
	Resource, NotResource   oneOrMore[string]
	// Condition holds values by operator and key. A value need not be a string.
	Condition map[string]map[string]oneOrMore[json.RawMessage]
}

// allowedBy evaluates a policy document. An empty one allows nothing.
func (r request) allowedBy(document string) truth {
	var policy struct{ Statement oneOrMore[statement] }
	if document != "" && json.Unmarshal([]byte(document), &policy) != nil {
		return perhaps
	}
	allowed, denied := no, no
	for _, s := range policy.Statement {
		if s.Effect == "Allow" {
			allowed = max(allowed, r.meets(s))
		} else {
			denied = max(denied, r.meets(s))
		}
	}
	return min(allowed, yes-denied)
}

func (r request) meets(s statement) truth {
	covers := func(patterns, except []string, text string) bool {
		matches := func(pattern string) bool { return like(strings.ToLower(pattern), strings.ToLower(text)) }
		return (patterns == nil || slices.ContainsFunc(patterns, matches)) && !slices.ContainsFunc(except, matches)
	}
	named := r.isAmong(s.Principal) || s.NotPrincipal != nil && !r.isAmong(s.NotPrincipal)
	result := truthOf(named && covers(s.Action, s.NotAction, r.action) && covers(s.Resource, s.NotResource, r.resource))
	for operator, conditions := range s.Condition {
		for key, values := range conditions {
			result = min(result, r.holds(operator, key, values))
		}
	}
	return result
}

func (r request) isAmong(principals json.RawMessage) bool {
	var byKind map[string]oneOrMore[string]
	_ = json.Unmarshal(principals, &byKind) // The only other form is "*".
	// A service's principal may have China's domain.
	return string(principals) == `"*"` || slices.Contains(byKind["AWS"], "*") ||
		slices.Contains(byKind[r.kind], r.principal) || slices.Contains(byKind[r.kind], r.principal+".cn")
}

var operatorForm = regexp.MustCompile(`^(?:ForAnyValue:|ForAllValues:)?(?:Bool|(String|Arn)(Not)?(Equals|Like)(IgnoreCase)?)(?:IfExists)?$`)

func (r request) holds(operator, key string, values []json.RawMessage) truth {
	form := operatorForm.FindStringSubmatch(operator)
	for name, have := range r.keys {
		if form == nil || !strings.EqualFold(name, key) {
			continue
		}
		result := no
		for _, raw := range values {
			want := string(raw)
			_ = json.Unmarshal(raw, &want) // What is no string stands as it is written.
			switch {
			case strings.Contains(want, "${"):
				result = max(result, perhaps)
			case form[1] == "Arn" || form[3] == "Like":
				result = max(result, truthOf(like(want, have)))
			default:
				result = max(result, truthOf(want == have || (form[1] == "" || form[4] != "") && strings.EqualFold(want, have)))
			}
		}
		if form[2] == "Not" {
			return yes - result
		}
		return result
	}
	return perhaps
}

var wildcards = strings.NewReplacer(`\*`, `.*`, `\?`, `.`)

// like matches a pattern in which * and ? are wild.
func like(pattern, text string) bool {
	matches, _ := regexp.MatchString("^"+wildcards.Replace(regexp.QuoteMeta(pattern))+"$", text) // A quoted pattern compiles.
	return matches
}
