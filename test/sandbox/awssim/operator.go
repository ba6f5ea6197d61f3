package awssim

import "net/http"

// OperatorKey is the access key of a person who looks at the account. Any other key is the controller's.
const OperatorKey = "operator"

// OperatorEnv is Env with the operator's credentials, whose reads are subject to Setup.OperatorLacks alone.
func (s *Simulator) OperatorEnv() []string {
	env := s.Env()
	for i, pair := range env {
		if pair == "AWS_ACCESS_KEY_ID=simulated" {
			env[i] = "AWS_ACCESS_KEY_ID=" + OperatorKey
		}
	}
	return env
}

func (s *Simulator) operatorARN() string { return s.arn("iam", "user/"+OperatorKey) }

func (s *Simulator) authorizeOperator(c *call) *apiError {
	switch {
	case c.service == "sts" || !wildcards(s.setup.OperatorLacks)(c.action()):
		return nil
	case c.action() == "sqs:GetQueueUrl":
		// SQS does not tell those who may not see a queue that it exists.
		return &apiError{http.StatusBadRequest, "QueueDoesNotExist", "The specified queue does not exist or you do not have access to it."}
	default:
		return s.denial(c, access{action: c.action(), resource: "*"}, "because no identity-based policy allows the "+c.action()+" action")
	}
}
