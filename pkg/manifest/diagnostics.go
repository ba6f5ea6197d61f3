package manifest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

const (
	maxErrors = 20
	maxNotes  = 50
)

// quantityPattern is how a CRD's schema words decode.NotAQuantity.
var quantityPattern = regexp.MustCompile(`\S+ in body should match '.*KMGTPE.*'`)

// origin says where an object came from.
type origin struct {
	// place is the file and line, and the position within any lists.
	place                 string
	kind, namespace, name string
	// file is the name alone, and argument the index of the path that led to it.
	file     string
	argument int
}

func (o origin) String() string {
	if o.kind == "" {
		return o.place
	}
	return o.place + ": " + o.object()
}

func (o origin) object() string {
	switch {
	case o.name == "":
		return o.kind
	case o.namespace == "":
		return o.kind + " " + o.name
	default:
		return o.kind + " " + o.namespace + "/" + o.name
	}
}

// diagnostics gathers errors and notes, and keeps both short enough to read.
type diagnostics struct {
	errs  []error
	notes []*note
	// byText merges the notes that say the same of several objects.
	byText       map[string]*note
	omittedNotes int
}

type note struct {
	first  origin
	text   string
	others int
}

// fail records each cause of err on a line of its own.
func (d *diagnostics) fail(at origin, err error) {
	for _, cause := range causes(err) {
		if !d.full() {
			d.errs = append(d.errs, errors.New(decode.OneLine(at.String()+": "+cause)))
		}
	}
}

func causes(err error) []string {
	var lines []string
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) {
		for _, cause := range status.ErrStatus.Details.Causes {
			// A cause without a field only says that CEL rules were not run because of the others.
			if cause.Field != "<nil>" || len(status.ErrStatus.Details.Causes) == 1 {
				lines = append(lines, cause.Field+": "+cause.Message)
			}
		}
		slices.Sort(lines)
	}
	if len(lines) == 0 {
		lines = strings.Split(err.Error(), "\n")
	}
	for i := range lines {
		lines[i] = quantityPattern.ReplaceAllLiteralString(lines[i], decode.NotAQuantity)
	}
	return slices.Compact(lines)
}

// full reports whether there is no use in looking for more errors.
func (d *diagnostics) full() bool { return len(d.errs) > maxErrors }

func (d *diagnostics) err() error {
	if d.full() {
		return errors.Join(append(d.errs[:maxErrors:maxErrors], fmt.Errorf("stopped after %d errors", maxErrors))...)
	}
	return errors.Join(d.errs...)
}

func (d *diagnostics) notef(at origin, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	switch same := d.byText[text]; {
	case same != nil:
		same.others++
	case len(d.notes) == maxNotes:
		d.omittedNotes++
	default:
		d.byText[text] = &note{first: at, text: text}
		d.notes = append(d.notes, d.byText[text])
	}
}

func (d *diagnostics) allNotes() []string {
	var lines []string
	for _, n := range d.notes {
		subject := n.first.String()
		if n.others > 0 {
			subject += fmt.Sprintf(" and %d more", n.others)
		}
		lines = append(lines, decode.OneLine(subject+": "+n.text))
	}
	if d.omittedNotes > 0 {
		lines = append(lines, fmt.Sprintf("%d more notes are not shown", d.omittedNotes))
	}
	return lines
}
