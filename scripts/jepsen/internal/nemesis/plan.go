//go:build linux

package nemesis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// extraTries is how often a fault that has shown no effect is repeated past the end.
const extraTries = 4

// Plan is the faults of one run.
type Plan struct {
	// Faults run in turn. Each runs at least once, even past the duration.
	Faults []Fault
	// Measures marks a plan that takes measurements. It runs once, and on the real disk.
	Measures bool
	// Corrections repeats the fault behind each cause of the correction path, until some node has counted that
	// cause.
	Corrections bool
	// Moves keeps replicas moving during every fault that allows it.
	Moves bool
	// Splits marks a plan that starts on one shard, and adds the others itself.
	Splits bool

	shuffle bool
	// overlays run on top of overlap percent of the faults.
	overlays []Fault
	overlap  int
}

// ParsePlan reads "none", "mixed" or a list for Select.
func ParsePlan(text string) (plan Plan, err error) {
	switch text {
	case "none":
	case "mixed":
		overlays := slices.DeleteFunc(slices.Clone(Faults), func(fault Fault) bool { return fault.trait&overlay == 0 })
		plan = Plan{Faults: Faults, shuffle: true, overlays: overlays, overlap: 30}
	default:
		plan.Faults, err = Select(text)
	}
	return plan, err
}

// For fits a plan to a number of shards. A mixed plan leaves out the faults that do not fit, and any other is refused.
func (p Plan) For(shards int) (Plan, error) {
	unfit, way := needsShards, "above 1"
	if shards > 1 {
		unfit, way = oneShard, "1"
	}
	misfit := func(fault Fault) bool { return fault.trait&unfit != 0 }
	if at := slices.IndexFunc(p.Faults, misfit); at >= 0 && !p.shuffle {
		return p, fmt.Errorf("%s needs --shards %s", p.Faults[at].Name, way)
	}
	p.Faults = slices.DeleteFunc(slices.Clone(p.Faults), misfit)
	return p, nil
}

// Names lists the faults that must take effect.
func (p Plan) Names() []string { return names(p.Faults) }

func (p Plan) has(wanted trait) bool {
	return slices.ContainsFunc(p.Faults, func(fault Fault) bool { return fault.trait&wanted != 0 })
}

// ServeFlags are the settings that the plan needs. Most need none.
func (p Plan) ServeFlags() []string {
	if p.has(smallCheckpoints) {
		return []string{"--checkpoint-bytes", "512KiB", "--trailing-bytes", "1MiB", "--segment-bytes", "512KiB"}
	}
	if p.has(tinySegments) {
		return []string{"--segment-bytes", "8KiB"}
	}
	return nil
}

// logCompactionBytes is enough to compact an entry out of the Raft log under ServeFlags.
const logCompactionBytes = 3 << 20

// CutsPower reports whether the plan relies on lab.CutPower.
func (p Plan) CutsPower() bool { return p.has(needsPowerCut) }

// step is a fault, and perhaps a second on top of it.
type step struct {
	fault Fault
	top   *Fault
}

// round schedules each fault once.
func (p Plan) round(random *rand.Rand) []step {
	steps := make([]step, len(p.Faults))
	for i, fault := range p.Faults {
		steps[i].fault = fault
		if fault.trait&exclusive == 0 && random.IntN(100) < p.overlap {
			top := pick(random, p.overlays)
			// Two clock faults at once could skew the same clock, or a majority of three.
			if top.Name != fault.Name && (!isClock(top) || !isClock(fault)) {
				steps[i].top = &top
			}
		}
	}
	if p.shuffle {
		random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	}
	return steps
}

func isClock(fault Fault) bool { return fault.Name == "clock-small" || fault.Name == "clock-hour" }

// Result is what a plan did and saw.
type Result struct {
	Spans     []history.Span
	Anomalies []history.Anomaly
	// Measurements are what a scenario measured.
	Measurements map[string]float64
}

// Progress is called as each fault ends, with the anomalies found during it.
type Progress func(history.Span, []history.Anomaly)

type runner struct {
	lab      *lab.Lab
	random   *rand.Rand
	progress Progress
	moves    bool
	result   Result
}

// Run applies the plan for at least duration. A stuck cluster ends the run early, with an anomaly. An error
// means that the test harness failed.
func (p Plan) Run(ctx context.Context, l *lab.Lab, seed uint64, duration time.Duration, progress Progress) (Result, error) {
	r := &runner{lab: l, random: rand.New(rand.NewPCG(seed, 0)), progress: progress, moves: p.Moves, result: Result{Measurements: map[string]float64{}}}
	err := r.run(ctx, p, time.Now().Add(duration))
	if ctx.Err() == nil && errors.Is(err, lab.ErrCluster) {
		r.result.Anomalies, err = append(r.result.Anomalies, nodecheck.Failed("service-resumes", "%v", err)...), nil
	} else if err == nil {
		r.result.Anomalies = append(r.result.Anomalies, nodecheck.Effects(p.Names(), r.result.Spans)...)
		if p.Moves && r.result.Measurements[movesBegun] == 0 {
			r.result.Anomalies = append(r.result.Anomalies, nodecheck.Effects([]string{"--moving"}, nil)...)
		}
	}
	return r.result, cmp.Or(ctx.Err(), err)
}

func (r *runner) run(ctx context.Context, p Plan, end time.Time) error {
	if len(p.Faults) == 0 {
		stop := r.keepMoving(ctx, r.moves)
		lab.Sleep(ctx, time.Until(end))
		stop()
		return nil
	}
	// Let the workloads start before the first fault.
	lab.Sleep(ctx, time.Second)
	for first := true; first || !p.Measures && time.Now().Before(end); first = false {
		for _, next := range p.round(r.random) {
			if !first && time.Now().After(end) {
				break
			}
			if err := r.step(ctx, next); err != nil {
				return err
			}
		}
	}
	for try := 0; try < extraTries && !p.Measures && len(r.result.Anomalies) == 0; try++ {
		missing := nodecheck.Ineffective(p.Names(), r.result.Spans)
		if p.Corrections {
			missing = append(missing, r.faultsForUncountedCauses(ctx)...)
		}
		for _, fault := range p.Faults {
			if slices.Contains(missing, fault.Name) {
				if err := r.step(ctx, step{fault: fault}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// faultsForUncountedCauses names the faults whose cause of a correction no node has counted. For example, a
// partitioned leader may be re-elected and keep its entries.
func (r *runner) faultsForUncountedCauses(ctx context.Context) (faults []string) {
	counters := map[string]float64{}
	for _, node := range r.lab.All() {
		node.Scrape(ctx)
		for name, value := range node.Counters() {
			counters[name] += value
		}
	}
	for _, cause := range nodecheck.UncountedCauses(counters) {
		faults = append(faults, map[string]string{"conflict": "partition-leader", "crash": "kill-leader", "snapshot": "snapshot", "recovery": "recover"}[cause])
	}
	return faults
}

func (r *runner) step(ctx context.Context, s step) error {
	still := s.fault.trait&(exclusive|fixedVoters) != 0
	voters, err := r.findVoters(ctx, still)
	if err != nil {
		return fmt.Errorf("before %s: %w", s.fault.Name, err)
	}
	stopMoving := r.keepMoving(ctx, r.moves && !still)
	injections := []*injection{r.newInjection(s.fault, voters)}
	gap, lag := between(r.random, 300*time.Millisecond, time.Second), between(r.random, 0, 500*time.Millisecond)
	var running sync.WaitGroup
	if s.top != nil {
		under, top := injections[0], r.newInjection(*s.top, voters)
		injections = append(injections, top)
		running.Go(func() {
			<-under.begun
			lab.Sleep(ctx, lag)
			top.run(ctx)
		})
	}
	injections[0].run(ctx)
	running.Wait()
	if moves := stopMoving(); len(moves) > 0 {
		injections[0].span.Detail += "; moving " + strings.Join(moves, ", ")
	}

	var failures []error
	for _, in := range injections {
		r.result.Spans = append(r.result.Spans, in.span)
		r.result.Anomalies = append(r.result.Anomalies, in.anomalies...)
		r.progress(in.span, in.anomalies)
		failures = append(failures, in.err)
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if err := r.lab.AwaitService(ctx); err != nil {
		return fmt.Errorf("after %s: %w", s.fault.Name, err)
	}
	lab.Sleep(ctx, gap)
	return nil
}

// findVoters first waits for moves and repairs to end, if the voters must stay as they are.
func (r *runner) findVoters(ctx context.Context, still bool) (map[lab.Group][]*lab.Node, error) {
	if still && r.lab.Split() {
		if err := r.lab.AwaitHealthy(ctx); err != nil {
			return nil, err
		}
		if _, err := r.lab.AwaitSettled(ctx); err != nil {
			return nil, err
		}
	}
	return r.lab.Voters(ctx)
}

// newInjection gives a fault its own random source. How many numbers a fault draws depends on timing, and must
// not affect later faults.
func (r *runner) newInjection(fault Fault, voters map[lab.Group][]*lab.Node) *injection {
	in := &injection{
		Lab: r.lab, fault: fault, random: rand.New(rand.NewPCG(r.random.Uint64(), 0)), voters: voters,
		measurements: r.result.Measurements, begun: make(chan struct{}), span: history.Span{Fault: fault.Name},
	}
	in.aim()
	return in
}
