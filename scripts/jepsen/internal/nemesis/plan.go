//go:build linux

package nemesis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/check"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// extraTries is how often a fault that has shown no effect is repeated past the end.
const extraTries = 4

// Plan is the faults of one run.
type Plan struct {
	// Faults take turns. Each has at least one, however long that takes.
	Faults []Fault
	// Measures means that the plan takes figures. It then runs on the real disk, and
	// only once.
	Measures bool
	// Corrections asks for more turns of the fault that leads to a cause of the
	// correction path, while no node has counted that cause.
	Corrections bool

	shuffle bool
	// overlays go on top of that many turns in a hundred.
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

// Names lists the faults that must take effect.
func (p Plan) Names() []string { return names(p.Faults) }

func (p Plan) has(wanted trait) bool {
	return slices.ContainsFunc(p.Faults, func(fault Fault) bool { return fault.trait&wanted != 0 })
}

// ServeFlags are the settings that the plan needs. Most need none.
func (p Plan) ServeFlags() []string {
	if p.has(small) {
		return []string{"--checkpoint-bytes", "512KiB", "--trailing-bytes", "1MiB", "--segment-bytes", "512KiB"}
	}
	if p.has(tiny) {
		return []string{"--segment-bytes", "8KiB"}
	}
	return nil
}

// pastTheLog is enough bytes to push an entry out of the log under those settings.
const pastTheLog = 3 << 20

// CutsPower reports whether the plan relies on lab.CutPower.
func (p Plan) CutsPower() bool { return p.has(power) }

// step is a fault, and perhaps a second on top of it.
type step struct {
	fault Fault
	top   *Fault
}

// round gives each fault one turn.
func (p Plan) round(random *rand.Rand) []step {
	steps := make([]step, len(p.Faults))
	for i, fault := range p.Faults {
		steps[i].fault = fault
		if fault.trait&alone == 0 && random.IntN(100) < p.overlap {
			top := pick(random, p.overlays)
			// Two steps at once could hit one clock, or two of three.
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
	// Figures are a scenario's measurements.
	Figures map[string]float64
}

// Progress is told of each fault as it ends, and of what went wrong during it.
type Progress func(history.Span, []history.Anomaly)

type runner struct {
	lab      *lab.Lab
	random   *rand.Rand
	progress Progress
	result   Result
}

// Run applies the plan for at least a duration. A cluster that gets stuck ends it
// early, with an anomaly. An error means that the lab failed.
func (p Plan) Run(ctx context.Context, l *lab.Lab, seed uint64, duration time.Duration, progress Progress) (Result, error) {
	r := &runner{lab: l, random: rand.New(rand.NewPCG(seed, 0)), progress: progress, result: Result{Figures: map[string]float64{}}}
	err := r.run(ctx, p, time.Now().Add(duration))
	if ctx.Err() == nil && errors.Is(err, lab.ErrCluster) {
		r.result.Anomalies, err = append(r.result.Anomalies, check.Failed("service-resumes", "%v", err)...), nil
	} else if err == nil {
		r.result.Anomalies = append(r.result.Anomalies, check.Effects(p.Names(), r.result.Spans)...)
	}
	return r.result, cmp.Or(ctx.Err(), err)
}

func (r *runner) run(ctx context.Context, p Plan, end time.Time) error {
	if len(p.Faults) == 0 {
		lab.Sleep(ctx, time.Until(end))
		return nil
	}
	// The first fault should find calls under way.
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
		missing := check.Ineffective(p.Names(), r.result.Spans)
		if p.Corrections {
			missing = append(missing, r.uncorrected(ctx)...)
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

// uncorrected names the faults whose cause has not been counted. A leader that is cut
// off may, for one, be elected again and keep its entries.
func (r *runner) uncorrected(ctx context.Context) (faults []string) {
	counters := map[string]float64{}
	for _, node := range r.lab.All() {
		node.Scrape(ctx)
		for name, value := range node.Counters() {
			counters[name] += value
		}
	}
	for _, cause := range check.UncountedCauses(counters) {
		faults = append(faults, map[string]string{"conflict": "partition-leader", "crash": "kill-leader", "snapshot": "snapshot", "recovery": "recover"}[cause])
	}
	return faults
}

func (r *runner) step(ctx context.Context, s step) error {
	turns := []*turn{r.newTurn(s.fault)}
	gap, lag := between(r.random, 300*time.Millisecond, time.Second), between(r.random, 0, 500*time.Millisecond)
	var playing sync.WaitGroup
	if s.top != nil {
		under, top := turns[0], r.newTurn(*s.top)
		turns = append(turns, top)
		playing.Go(func() {
			<-under.begun
			lab.Sleep(ctx, lag)
			top.play(ctx)
		})
	}
	turns[0].play(ctx)
	playing.Wait()

	var failures []error
	for _, t := range turns {
		r.result.Spans = append(r.result.Spans, t.span)
		r.result.Anomalies = append(r.result.Anomalies, t.anomalies...)
		r.progress(t.span, t.anomalies)
		failures = append(failures, t.err)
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

// newTurn gives a fault its own generator, so that how much it draws, which timing
// affects, changes nothing for those that follow.
func (r *runner) newTurn(fault Fault) *turn {
	return &turn{
		Lab: r.lab, fault: fault, random: rand.New(rand.NewPCG(r.random.Uint64(), 0)),
		figures: r.result.Figures, begun: make(chan struct{}), span: history.Span{Fault: fault.Name},
	}
}
