package scheduler

import (
	"errors"
	"io"

	"github.com/go-logr/logr"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
)

// LogTo sends the log to a writer instead of standard error, and can leave out all but errors.
// Call it before New.
func (o *Options) LogTo(output io.Writer, errorsOnly bool) {
	o.logOutput, o.errorsOnly = &logsapi.LoggingOptions{ErrorStream: output, InfoStream: output}, errorsOnly
}

func (o *Options) applyLogging(gates featuregate.FeatureGate) error {
	output := o.logOutput
	if formats := o.scheduler.Logs.Options; formats.Text.SplitStream || formats.JSON.SplitStream {
		output = nil // kube-scheduler's own flags have said where each line goes.
	}
	if err := logsapi.ValidateAndApplyWithOptions(o.scheduler.Logs, output, gates); err != nil || !o.errorsOnly {
		return err
	}
	if !gates.Enabled(logsapi.ContextualLogging) {
		return errors.New("--log-level=error needs the gate ContextualLogging")
	}
	// No verbosity turns off level 0, so the logger is wrapped.
	sink := klog.Background().WithCallDepth(1).GetSink()
	klog.SetLoggerWithOptions(logr.New(errorSink{sink}), klog.ContextualLogger(true))
	return nil
}

// errorSink drops what is not an error.
type errorSink struct{ logr.LogSink }

func (errorSink) Init(logr.RuntimeInfo) {}

func (errorSink) Enabled(int) bool { return false }

func (s errorSink) WithName(name string) logr.LogSink { return errorSink{s.LogSink.WithName(name)} }

func (s errorSink) WithValues(pairs ...any) logr.LogSink {
	return errorSink{s.LogSink.WithValues(pairs...)}
}
