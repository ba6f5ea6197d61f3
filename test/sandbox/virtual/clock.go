package virtual

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Epoch is when virtual time begins. It is a Monday.
var Epoch = time.Date(2027, time.January, 4, 0, 0, 0, 0, time.UTC)

// maxStandstill is the real time after which a virtual clock that has not moved is taken to be stuck.
const maxStandstill = 2 * time.Minute

// Main runs a function in virtual time, and ends the process: with status 1 if the function fails. It never returns,
// because Kubernetes' components leave goroutines and global state behind.
//
// Virtual time passes only while every goroutine waits for a timer or a channel. One that waits for a mutex does not
// count, so code that sleeps under a contended mutex stops the clock. The process then prints its goroutines and fails.
func Main(t *testing.T, run func() error) {
	var seconds atomic.Int64
	go func() {
		for seen := int64(-1); seen != seconds.Load(); time.Sleep(maxStandstill) {
			seen = seconds.Load()
		}
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // There is nowhere else to report to.
		exit(fmt.Errorf("less than a second of virtual time has passed in %s", maxStandstill))
	}()
	// The runtime sets up for signals at the first call, which must be in real time. kube-scheduler makes one too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR2)
	synctest.Test(t, func(*testing.T) {
		time.Sleep(time.Until(Epoch))
		// A wait for a channel that was made in real time would stop the clock.
		wait.NeverStop = make(chan struct{})
		// The first handler logs. The second limits the rate of errors by sleeping, and its callers may hold a mutex.
		utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1] //nolint:reassign // The list is exported to be set.
		go wait.Forever(func() { seconds.Add(1) }, time.Second)
		exit(run())
	})
}

func exit(err error) {
	pprof.StopCPUProfile()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// The package testing takes os.Exit(0) for a mistake.
	syscall.Exit(0)
}
