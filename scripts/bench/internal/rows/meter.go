package rows

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/report"
)

const memoryEvery = 100 * time.Millisecond

// measure runs wait, and records the rate, the processor time of each message
// and the peak memory over that time. progress counts messages.
func (t *Trial) measure(progress func() int64, wait func() error) error {
	servers, self := t.Cluster.PIDs(), os.Getpid()
	stopWatching := watchMemory(servers)
	serverCPU, ownCPU, idleCPU := proc.CPU(servers...), proc.CPU(self), proc.CPU(t.IdlePIDs...)
	busiest := watchBusiest(servers)
	before, began := progress(), time.Now()

	err := wait()

	count, elapsed := float64(progress()-before), time.Since(began)
	serverCPU, ownCPU, idleCPU = proc.CPU(servers...)-serverCPU, proc.CPU(self)-ownCPU, proc.CPU(t.IdlePIDs...)-idleCPU
	mostCPU, mostWritten := busiest()
	anonymous, resident := stopWatching()
	switch alive := len(t.Cluster.PIDs()); {
	case err != nil:
		return err
	case alive < len(servers):
		return fmt.Errorf("%d of %d server processes died", len(servers)-alive, len(servers))
	case count == 0:
		return fmt.Errorf("no message got through in %v", elapsed.Round(time.Millisecond))
	}
	t.set(report.Rate, count/elapsed.Seconds())
	t.set(report.ServerCPU, float64(serverCPU.Microseconds())/count)
	t.set(report.BusiestCPU, float64(mostCPU.Microseconds())/count)
	t.set(report.BusiestWrites, mostWritten/count)
	t.set(report.GeneratorCPU, float64(ownCPU.Microseconds())/count)
	t.set(report.Anonymous, anonymous)
	t.set(report.Resident, resident)
	if len(t.IdlePIDs) > 0 {
		t.set(report.IdleCPU, 100*idleCPU.Seconds()/elapsed.Seconds())
	}
	return nil
}

// watchBusiest returns a function that gives the most processor time, and the most bytes written, of any one
// process since this call.
func watchBusiest(pids []int) func() (time.Duration, float64) {
	cpu, written := make([]time.Duration, len(pids)), make([]float64, len(pids))
	for i, pid := range pids {
		cpu[i], written[i] = proc.CPU(pid), proc.Written(pid)
	}
	return func() (mostCPU time.Duration, mostWritten float64) {
		for i, pid := range pids {
			mostCPU, mostWritten = max(mostCPU, proc.CPU(pid)-cpu[i]), max(mostWritten, proc.Written(pid)-written[i])
		}
		return mostCPU, mostWritten
	}
}

// watchMemory samples memory until the returned function is called, which returns the peaks.
func watchMemory(pids []int) func() (anonymous, resident float64) {
	var peakAnonymous, peakResident float64
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			anonymous, resident := proc.Memory(pids...)
			peakAnonymous, peakResident = max(peakAnonymous, anonymous), max(peakResident, resident)
			select {
			case <-stop:
				return
			case <-time.After(memoryEvery):
			}
		}
	}()
	return func() (float64, float64) {
		close(stop)
		<-stopped
		return peakAnonymous, peakResident
	}
}

// measureSeconds is measure for some seconds, with the rate, the memory and the stolen time of each.
func (t *Trial) measureSeconds(ctx context.Context, seconds int, progress func() int64) error {
	var rates, memory, stolen []float64
	err := t.measure(progress, func() error {
		for range seconds {
			before, began, stolenBefore := progress(), time.Now(), proc.Stolen()
			if err := sleep(ctx, time.Second); err != nil {
				return err
			}
			rates = append(rates, float64(progress()-before)/time.Since(began).Seconds())
			stolen = append(stolen, 100*(proc.Stolen()-stolenBefore).Seconds()/time.Since(began).Seconds())
			anonymous, _ := proc.Memory(t.Cluster.PIDs()...)
			memory = append(memory, anonymous)
		}
		return nil
	})
	if err == nil {
		t.sample.Series[report.Rate], t.sample.Series[report.Anonymous], t.sample.Series[report.Stolen] = rates, memory, stolen
		t.set(report.MemoryGrowth, report.Growth(memory))
	}
	return err
}
