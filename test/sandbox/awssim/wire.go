package awssim

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

type protocol int

const (
	ec2Query protocol = iota
	awsQuery
	awsJSON
	restJSON
)

func protocolOf(service string) protocol {
	switch service {
	case "iam", "sts":
		return awsQuery
	case "ssm", "pricing", "sqs", "events":
		return awsJSON
	case "eks", "arc-zonal-shift":
		return restJSON
	default:
		return ec2Query
	}
}

// apiError is a refusal as AWS words it.
type apiError struct {
	status  int
	code    string
	message string
}

func refuse(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func invalidValue(format string, args ...any) *apiError {
	return refuse("InvalidParameterValue", format, args...)
}

func missing(parameter string) *apiError {
	return refuse("MissingParameter", "The request must contain the parameter %s", parameter)
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

func (c *call) encode(document any) (reply, error) {
	switch protocolOf(c.service) {
	case ec2Query:
		return xmlReply(http.StatusOK, document, c.name+"Response")
	case awsQuery:
		return xmlReply(http.StatusOK, document, c.name+"Response", c.name+"Result")
	default:
		return jsonReply(http.StatusOK, document)
	}
}

// SQS answers in JSON, but keeps the error codes of its older protocol in a header.
var sqsQueryCodes = map[string]string{
	"QueueDoesNotExist":            "AWS.SimpleQueueService.NonExistentQueue",
	"EmptyBatchRequest":            "AWS.SimpleQueueService.EmptyBatchRequest",
	"TooManyEntriesInBatchRequest": "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
	"BatchEntryIdsNotDistinct":     "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
	"AccessDeniedException":        "AccessDenied",
}

func (c *call) encodeError(e *apiError) (reply, error) {
	document := struct {
		Code    string `xml:"Code" json:"__type"`
		Message string `xml:"Message" json:"message"`
	}{e.code, e.message}
	switch protocolOf(c.service) {
	case ec2Query:
		return xmlReply(e.status, document, "Response", "Errors", "Error")
	case awsQuery:
		return xmlReply(e.status, document, "ErrorResponse", "Error")
	default:
		r, err := jsonReply(e.status, document)
		r.header.Set("X-Amzn-Errortype", e.code)
		if code, renamed := sqsQueryCodes[e.code]; renamed && c.service == "sqs" {
			r.header.Set("X-Amzn-Query-Error", code+";Sender")
		}
		return r, err
	}
}

// xmlReply nests the document in the named elements, outermost first.
func xmlReply(status int, document any, elements ...string) (reply, error) {
	var body bytes.Buffer
	outer, inner := elements[:len(elements)-1], elements[len(elements)-1]
	for _, name := range outer {
		body.WriteString("<" + name + ">")
	}
	err := xml.NewEncoder(&body).EncodeElement(document, xml.StartElement{Name: xml.Name{Local: inner}})
	for i := range outer {
		body.WriteString("</" + outer[len(outer)-1-i] + ">")
	}
	return reply{status, http.Header{"Content-Type": {"text/xml"}}, body.Bytes()}, err
}

func jsonReply(status int, document any) (reply, error) {
	body, err := json.Marshal(document)
	return reply{status, http.Header{"Content-Type": {"application/json"}}, body}, err
}

func (c *call) decodeJSON(input any) *apiError {
	if err := json.Unmarshal(c.body, input); err != nil {
		return refuse("SerializationException", "%v", err)
	}
	return nil
}

// timestamp renders the zero time as nothing, for use with omitempty.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// params is a query-protocol request as a tree: Filter.1.Name is three levels deep.
// A nil *params is an absent parameter, and all its methods work.
type params struct {
	value    string
	children map[string]*params
}

func parseParams(form url.Values) *params {
	root := &params{}
	for key, values := range form {
		node := root
		for name := range strings.SplitSeq(key, ".") {
			if node.children == nil {
				node.children = map[string]*params{}
			}
			if node.children[name] == nil {
				node.children[name] = &params{}
			}
			node = node.children[name]
		}
		node.value = values[0]
	}
	return root
}

func (p *params) at(path string) *params {
	for name := range strings.SplitSeq(path, ".") {
		if p == nil {
			break
		}
		p = p.children[name]
	}
	return p
}

func (p *params) has(path string) bool { return p.at(path) != nil }

func (p *params) text(path string) string {
	if node := p.at(path); node != nil {
		return node.value
	}
	return ""
}

func (p *params) flag(path string) bool { return p.text(path) == "true" }

// number reads an absent parameter as zero. The SDK sends nothing but numbers where they belong.
func (p *params) number(path string) int {
	n, _ := strconv.Atoi(p.text(path))
	return n
}

func (p *params) items(path string) []*params {
	var items []*params
	for list := p.at(path); ; {
		item := list.at(strconv.Itoa(len(items) + 1))
		if item == nil {
			return items
		}
		items = append(items, item)
	}
}

func (p *params) texts(path string) []string {
	var texts []string
	for _, item := range p.items(path) {
		texts = append(texts, item.value)
	}
	return texts
}
