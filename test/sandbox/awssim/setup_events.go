package awssim

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

func (s *Simulator) listQueues(c *call) (any, *apiError) {
	var input struct{ QueueNamePrefix string }
	var output struct {
		URLs []string `json:"QueueUrls,omitempty"`
	}
	refusal := c.decodeJSON(&input)
	if strings.HasPrefix(s.config.Cluster.Name, input.QueueNamePrefix) {
		output.URLs = []string{s.QueueURL()}
	}
	return output, refusal
}

// getQueueAttributes leaves out the attributes that are not set, as SQS does.
func (s *Simulator) getQueueAttributes(c *call) (any, *apiError) {
	var input struct{ AttributeNames []string }
	_ = c.decodeJSON(&input) // readQueueInput reports a bad body.
	_, refusal := s.readQueueInput(c)
	attributes := map[string]string{"QueueArn": s.QueueARN(), "Policy": s.setup.QueuePolicy, "KmsMasterKeyId": s.setup.QueueKey}
	maps.DeleteFunc(attributes, func(name, value string) bool {
		return value == "" || !slices.Contains(input.AttributeNames, name) && !slices.Contains(input.AttributeNames, "All")
	})
	return struct{ Attributes map[string]string }{attributes}, refusal
}

func (s *Simulator) listRuleNamesByTarget(c *call) (any, *apiError) {
	var input struct{ TargetArn, NextToken string }
	if refusal := c.decodeJSON(&input); refusal != nil {
		return nil, refusal
	}
	all := slices.DeleteFunc(slices.Sorted(maps.Keys(s.setup.Rules)), func(name string) bool { return s.setup.Rules[name].TargetARN != input.TargetArn })
	names, next, refusal := cutPage(s, c, all, strings.Clone, input.NextToken, 100)
	return struct {
		RuleNames []string
		NextToken string `json:",omitempty"`
	}{names, next}, refusal
}

// namedRule serves both DescribeRule, which calls the parameter Name, and ListTargetsByRule, which calls it Rule.
func (s *Simulator) namedRule(c *call) (string, Rule, *apiError) {
	var input struct{ Name, Rule string }
	refusal := c.decodeJSON(&input)
	name := input.Name + input.Rule
	rule, exists := s.setup.Rules[name]
	if refusal == nil && !exists {
		refusal = refuse("ResourceNotFoundException", "Rule %s does not exist on EventBus default.", name)
	}
	return name, rule, refusal
}

func (s *Simulator) describeRule(c *call) (any, *apiError) {
	name, rule, refusal := s.namedRule(c)
	described := map[string]string{"Name": name, "Arn": s.ruleARN(name), "EventBusName": "default", "EventPattern": rule.Pattern, "State": "ENABLED"}
	if rule.Disabled {
		described["State"] = "DISABLED"
	}
	return described, refusal
}

func (s *Simulator) listTargetsByRule(c *call) (any, *apiError) {
	_, rule, refusal := s.namedRule(c)
	target := map[string]string{"Id": "queue", "Arn": rule.TargetARN, "InputPath": rule.InputPath, "RoleArn": rule.RoleARN}
	maps.DeleteFunc(target, func(_, value string) bool { return value == "" })
	return map[string][]map[string]string{"Targets": {target}}, refusal
}

func (s *Simulator) testEventPattern(c *call) (any, *apiError) {
	var input struct{ Event, EventPattern string }
	if refusal := c.decodeJSON(&input); refusal != nil {
		return nil, refusal
	}
	var event map[string]json.RawMessage
	_ = json.Unmarshal([]byte(input.Event), &event) // What does not parse lacks the fields.
	for _, field := range []string{"id", "account", "source", "time", "region", "resources", "detail-type"} {
		if event[field] == nil {
			return nil, refuse("ValidationException", "Parameter Event is not valid.")
		}
	}
	matches, valid := patternMatches([]byte(input.EventPattern), []byte(input.Event))
	if !valid {
		return nil, refuse("InvalidEventPatternException", "Event pattern is not valid, or uses more than the lists of strings that are simulated.")
	}
	return struct{ Result bool }{matches}, nil
}

func patternMatches(pattern, value json.RawMessage) (matches, valid bool) {
	var choices []string
	if json.Unmarshal(pattern, &choices) == nil {
		var text string
		return json.Unmarshal(value, &text) == nil && slices.Contains(choices, text), true
	}
	var patterns, fields map[string]json.RawMessage
	if json.Unmarshal(pattern, &patterns) != nil {
		return false, false
	}
	_ = json.Unmarshal(value, &fields) // What is no object has no fields.
	matches, valid = true, true
	for name, inner := range patterns {
		innerMatches, innerValid := patternMatches(inner, fields[name])
		matches, valid = matches && innerMatches, valid && innerValid
	}
	return matches, valid
}
