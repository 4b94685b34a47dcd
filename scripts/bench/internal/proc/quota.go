package proc

import (
	"errors"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/cgroup"
)

// quotaPeriod is well under an election timeout, since a process that has spent its quota waits out the rest.
const quotaPeriod = 50 * time.Millisecond

// Quota holds each process to a share of one core, until lift is called.
func Quota(pids []int, share float64) (lift func() error, _ error) {
	var groups []*cgroup.Group
	lift = func() (err error) {
		for i, group := range groups {
			err = errors.Join(err, group.Release(pids[i]), group.Remove())
		}
		return err
	}
	for _, pid := range pids {
		group, err := cgroup.CPU(time.Duration(share*float64(quotaPeriod)), quotaPeriod)
		if err == nil {
			groups = append(groups, group)
			err = group.Add(pid)
		}
		if err != nil {
			return nil, errors.Join(err, lift())
		}
	}
	return lift, nil
}
