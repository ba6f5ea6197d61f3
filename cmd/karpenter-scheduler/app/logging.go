package app

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"
)

// debugVerbosity shows each batch and each pod's scheduling attempts.
const debugVerbosity = "4"

// logSettings are Karpenter's flags for where the log goes and how much it says.
type logSettings struct {
	level               string
	paths, failurePaths []string
}

func (l *logSettings) addFlags(fs *pflag.FlagSet) {
	fs.StringVar(&l.level, "log-level", "info", "How much is logged: debug, info or error. debug is -v="+debugVerbosity+", unless -v is given.")
	fs.StringSliceVar(&l.paths, "log-output-paths", []string{"stdout"}, "Where the log goes: any of stdout, stderr and files, which are appended to.")
	fs.StringSliceVar(&l.failurePaths, "log-error-output-paths", []string{"stderr"}, "Where a failure to write the log is reported.")
}

func (l *logSettings) complete(verbosity *pflag.Flag) error {
	switch l.level {
	case "info", "error":
		return nil
	case "debug":
		if verbosity.Changed {
			return nil
		}
		return verbosity.Value.Set(debugVerbosity)
	default:
		return fmt.Errorf("--log-level=%q: must be debug, info or error", l.level)
	}
}

// open returns the log's writer. Its files stay open until the process ends.
func (l *logSettings) open() (io.Writer, error) {
	failures, failuresErr := openAll("log-error-output-paths", l.failurePaths, os.Stderr)
	outputs, outputsErr := openAll("log-output-paths", l.paths, os.Stdout)
	return &logWriter{outputs: outputs, failures: io.MultiWriter(failures...)}, errors.Join(outputsErr, failuresErr)
}

func openAll(flag string, paths []string, byDefault io.Writer) ([]io.Writer, error) {
	if len(paths) == 0 {
		return []io.Writer{byDefault}, nil
	}
	var writers []io.Writer
	for _, path := range paths {
		switch path {
		case "stdout":
			writers = append(writers, os.Stdout)
		case "stderr":
			writers = append(writers, os.Stderr)
		default:
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", flag, err)
			}
			writers = append(writers, file)
		}
	}
	return writers, nil
}

// logWriter is like io.MultiWriter, but still writes to the other outputs when one fails, as on a full disk.
type logWriter struct {
	outputs  []io.Writer
	failures io.Writer
}

func (w *logWriter) Write(line []byte) (int, error) {
	for _, output := range w.outputs {
		if _, err := output.Write(line); err != nil {
			fmt.Fprintln(w.failures, "Could not write the log:", err)
		}
	}
	return len(line), nil
}
