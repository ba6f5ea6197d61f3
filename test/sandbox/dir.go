package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
)

// NodesLog names the log of the simulated kubelets and the EBS driver.
const NodesLog = "nodes"

// Dir is a sandbox's directory. The sandbox leaves alone whatever else is in it.
type Dir string

// Kubeconfig is the administrator's kubeconfig. It exists only while the sandbox is ready.
func (d Dir) Kubeconfig() string { return filepath.Join(string(d), "kubeconfig") }

// AWSEnv is a shell script that points AWS's SDKs at the simulator, with an operator's credentials. It exists while the kubeconfig does.
func (d Dir) AWSEnv() string { return filepath.Join(d.state(), "aws.env") }

// Logs is the folder that holds a log for each process.
func (d Dir) Logs() string { return filepath.Join(string(d), "logs") }

// Log is the named process's log.
func (d Dir) Log(name string) string { return filepath.Join(d.Logs(), name+".log") }

func (d Dir) state() string             { return filepath.Join(string(d), "sandbox-state") }
func (d Dir) productKubeconfig() string { return filepath.Join(d.state(), "product.kubeconfig") }
func (d Dir) controlURLFile() string    { return filepath.Join(d.state(), "control-url") }

// claimDir locks the directory, and clears away what an earlier sandbox left in it.
func (s *Sandbox) claimDir(context.Context) error {
	d := s.Dir
	if err := os.MkdirAll(d.Logs(), 0o750); err != nil {
		return fmt.Errorf("making the sandbox's directory: %w", err)
	}
	lock, err := os.Open(string(d))
	if err != nil {
		return err
	}
	s.onClose(func() { _ = lock.Close() })
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return fmt.Errorf("another sandbox is running in %s", d)
	} else if err != nil {
		return fmt.Errorf("locking %s: %w", d, err)
	}
	// A sandbox that was killed leaves its state beside its kubeconfig.
	if exists(d.Kubeconfig()) && !exists(d.state()) {
		return fmt.Errorf("%s was not written by a sandbox and would be overwritten: move it, or choose another directory", d.Kubeconfig())
	}
	s.onClose(func() { _ = d.removeState() })
	faults := []error{d.removeState(), os.Mkdir(d.state(), 0o700)}
	for _, name := range []string{
		controlplane.Etcd, controlplane.APIServer, controlplane.ControllerManager, controlplane.Scheduler, ProductName, NodesLog,
	} {
		faults = append(faults, removeFile(d.Log(name)))
	}
	return errors.Join(faults...)
}

func (d Dir) removeState() error {
	return errors.Join(removeFile(d.Kubeconfig()), os.RemoveAll(d.state()))
}

func (d Dir) openLog(name string) (klog.Logger, func(), error) {
	file, err := os.OpenFile(d.Log(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return klog.Logger{}, nil, err
	}
	return textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(file))), func() { _ = file.Close() }, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
