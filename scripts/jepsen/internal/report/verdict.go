package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// What a verdict keeps. The history has the rest of the calls.
const (
	examplesPerCheck = 10
	evidenceCalls    = 20
	textBytes        = 1000
)

// The two verdicts.
const (
	Clean     = "clean"
	Anomalous = "anomalies"
)

// Verdict is the content of verdict.json.
type Verdict struct {
	Verdict   string             `json:"verdict"`
	Command   string             `json:"command"`
	Seed      uint64             `json:"seed"`
	Nodes     int                `json:"nodes"`
	Started   time.Time          `json:"started"`
	Healed    time.Time          `json:"healed,omitzero"`
	Ended     time.Time          `json:"ended"`
	Calls     []Calls            `json:"calls"`
	Faults    []history.Span     `json:"faults"`
	Counters  map[string]float64 `json:"counters"`
	Anomalies []Finding          `json:"anomalies"`
}

// Calls counts one kind of call by outcome.
type Calls struct {
	Workload string `json:"workload"`
	Call     string `json:"call"`
	OK       int    `json:"ok"`
	Failed   int    `json:"failed"`
	Unknown  int    `json:"unknown"`
}

// Finding is what one check found: how many anomalies, and the first few.
type Finding struct {
	Check    string    `json:"check"`
	Total    int       `json:"total"`
	Examples []Example `json:"examples"`
}

// Example is one anomaly. Long evidence keeps its first and last calls.
type Example struct {
	Message       string       `json:"message"`
	Evidence      []history.Op `json:"evidence,omitempty"`
	EvidenceTotal int          `json:"evidence_total"`
}

// ReadVerdict reads back the verdict that Write left in a folder.
func ReadVerdict(dir string) (verdict Verdict, err error) {
	path := filepath.Join(dir, VerdictFile)
	content, err := os.ReadFile(path)
	if err != nil {
		return verdict, err
	}
	if err := json.Unmarshal(content, &verdict); err != nil {
		return verdict, fmt.Errorf("read %s: %w", path, err)
	}
	return verdict, nil
}

func newVerdict(run Run) Verdict {
	verdict := Verdict{
		Verdict: Clean, Command: run.Command, Seed: run.Seed, Nodes: run.Nodes,
		Started: run.Started, Healed: run.Healed, Ended: run.Ended,
		Calls: countCalls(run.Ops), Faults: append([]history.Span{}, run.Faults...),
		Counters: map[string]float64{}, Anomalies: findings(run.Anomalies),
	}
	for name, value := range run.Counters {
		// JSON cannot encode NaN or infinity, and the error would lose the whole verdict.
		if !math.IsNaN(value) && !math.IsInf(value, 0) {
			verdict.Counters[name] = value
		}
	}
	if len(run.Anomalies) > 0 {
		verdict.Verdict = Anomalous
	}
	return verdict
}

func countCalls(ops []history.Op) []Calls {
	counts := map[[2]string]Calls{}
	for i := range ops {
		op := &ops[i]
		key := [2]string{op.Workload, op.Call}
		calls := counts[key]
		calls.Workload, calls.Call = op.Workload, op.Call
		switch op.Outcome {
		case history.OK:
			calls.OK++
		case history.Failed:
			calls.Failed++
		default:
			calls.Unknown++
		}
		counts[key] = calls
	}
	all := slices.AppendSeq([]Calls{}, maps.Values(counts))
	slices.SortFunc(all, func(a, b Calls) int {
		return cmp.Or(cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Call, b.Call))
	})
	return all
}

// findings groups anomalies by check, in the order in which the checks first fired.
func findings(anomalies []history.Anomaly) []Finding {
	found, places := []Finding{}, map[string]int{}
	for _, anomaly := range anomalies {
		place, known := places[anomaly.Check]
		if !known {
			place, places[anomaly.Check] = len(found), len(found)
			found = append(found, Finding{Check: anomaly.Check})
		}
		finding := &found[place]
		if finding.Total++; finding.Total <= examplesPerCheck {
			finding.Examples = append(finding.Examples, example(anomaly))
		}
	}
	return found
}

func example(anomaly history.Anomaly) Example {
	evidence := slices.Clone(anomaly.Evidence)
	if len(evidence) > evidenceCalls {
		evidence = slices.Delete(evidence, evidenceCalls/2, len(evidence)-evidenceCalls/2)
	}
	for i := range evidence {
		op := &evidence[i]
		op.Error, op.Request, op.Reply = clip(op.Error, textBytes), abridge(op.Request, anomaly.Message), abridge(op.Reply, anomaly.Message)
	}
	return Example{Message: clip(anomaly.Message, textBytes), Evidence: evidence, EvidenceTotal: len(anomaly.Evidence)}
}
