package proc

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Park moves processes to SCHED_IDLE until resume is called. SIGSTOP would make them elect new leaders. Park
// does nothing without the privilege to undo it, which usually takes root.
func Park(pids []int) (resume func() error, _ error) {
	if !mayPark() {
		pids = nil
	}
	return func() error { return schedule(pids, unix.SCHED_NORMAL) }, schedule(pids, unix.SCHED_IDLE)
}

var mayPark = sync.OnceValue(func() bool {
	undone := make(chan bool)
	go func() {
		runtime.LockOSThread()
		undone <- setPolicy(0, unix.SCHED_IDLE) == nil && setPolicy(0, unix.SCHED_NORMAL) == nil
		// The thread may be stuck in SCHED_IDLE, so never return it to the scheduler's pool.
		select {}
	}()
	return <-undone
})

// schedule makes two passes, since a thread created during the first inherits the old policy.
func schedule(pids []int, policy uint32) error {
	for _, pid := range append(pids[:len(pids):len(pids)], pids...) {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // A row notices a process that has died.
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err == nil {
				err = setPolicy(id, policy)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("set the scheduling of process %d: %w", pid, err)
			}
		}
	}
	return nil
}

func setPolicy(thread int, policy uint32) error {
	return unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: policy}, 0)
}
