package report

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

var start = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

func call(name string, outcome history.Outcome, from, to float64) history.Op {
	return history.Op{Workload: "queue", Call: name, Outcome: outcome, Invoked: at(from), Completed: at(to)}
}

// write returns the verdict as read back, the page and the history.
func write(t *testing.T, run Run) (verdict Verdict, page, lines string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	if err := Write(dir, run); err != nil {
		t.Fatal(err)
	}
	verdict, err := ReadVerdict(dir)
	if err != nil {
		t.Fatal(err)
	}
	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	if err := xml.Unmarshal([]byte(newChart(run).svg()), new(struct{})); err != nil {
		t.Fatalf("the image is not well formed: %v", err)
	}
	return verdict, read(PageFile), read(HistoryFile)
}

func TestCleanRun(t *testing.T) {
	run := Run{
		Seed: math.MaxUint64, Nodes: 3, Started: start, Healed: at(8), Ended: at(10),
		Ops: []history.Op{
			call("send", history.OK, 1, 2), call("send", history.Unknown, 1, 2), call("ack", history.Failed, 3, 4), call("send", history.OK, 5, 6),
		},
		Faults:   []history.Span{{Fault: "kill", From: at(2), To: at(4), Effect: "a new term"}, {Fault: "kill", From: at(5), To: at(6)}},
		Counters: map[string]float64{"elections": 2, "ratio": math.NaN()},
	}
	verdict, page, lines := write(t, run)
	calls := []Calls{{Workload: "queue", Call: "ack", Failed: 1}, {Workload: "queue", Call: "send", OK: 2, Unknown: 1}}
	if verdict.Verdict != Clean || verdict.Seed != run.Seed || !reflect.DeepEqual(verdict.Calls, calls) ||
		!reflect.DeepEqual(verdict.Faults, run.Faults) || verdict.Counters["elections"] != 2 {
		t.Errorf("the verdict is %+v", verdict)
	}
	var ops []history.Op
	for line := range strings.Lines(lines) {
		var op history.Op
		if err := json.Unmarshal([]byte(line), &op); err != nil {
			t.Fatal(err)
		}
		ops = append(ops, op)
	}
	if !reflect.DeepEqual(ops, run.Ops) {
		t.Errorf("the history reads back as %+v", ops)
	}
	if !strings.Contains(page, newChart(run).svg()) {
		t.Error("the page lacks the chart")
	}
	summary := strings.Join(strings.Fields(Summary(run)), " ")
	for _, want := range []string{"queue send 2 0 1", "kill 2 1", "elections 2", "Clean: 4 calls and 2 faults on 3 nodes in 10s"} {
		if !strings.Contains(summary, want) {
			t.Errorf("%q is not in %q", want, summary)
		}
	}
}

func TestEmptyRun(t *testing.T) {
	if _, page, _ := write(t, Run{}); strings.Contains(page, "NaN") || strings.Contains(page, "Inf") {
		t.Error(page)
	}
}

func TestAnomaliesAreCappedForEachCheck(t *testing.T) {
	run := Run{Started: start, Ended: at(1)}
	evidence := make([]history.Op, 100)
	for i := range evidence {
		evidence[i] = history.Op{ID: i, Reply: strings.Repeat("é", 10_000)}
	}
	for i := range 500 {
		run.Anomalies = append(run.Anomalies, history.Anomaly{Check: "lost", Message: fmt.Sprint("message ", i), Evidence: evidence})
	}
	run.Anomalies = append(run.Anomalies, history.Anomaly{Check: "early", Message: "the rare one"})
	verdict, page, _ := write(t, run)
	if verdict.Verdict != Anomalous || len(verdict.Anomalies) != 2 {
		t.Fatalf("the verdict is %s, with %d checks", verdict.Verdict, len(verdict.Anomalies))
	}
	lost := verdict.Anomalies[0]
	first := lost.Examples[0]
	if lost.Total != 500 || len(lost.Examples) != examplesPerCheck || first.EvidenceTotal != 100 ||
		len(first.Evidence) != evidenceCalls || first.Evidence[evidenceCalls-1].ID != 99 {
		t.Errorf("%d of %d examples, with %d of %d calls", len(lost.Examples), lost.Total, len(first.Evidence), first.EvidenceTotal)
	}
	if evidence[10].ID != 10 || len(evidence[0].Reply.(string)) != 20_000 {
		t.Error("the caller's evidence was changed")
	}
	for _, text := range []string{page, Summary(run)} {
		if len(text) > 500_000 || !strings.Contains(text, "the rare one") || !strings.Contains(text, "FAILED with 501 anomalies") {
			t.Errorf("%d bytes: %s", len(text), clip(text, 2000))
		}
	}
}

func TestEvidenceKeepsThePartOfABatchThatIsNamed(t *testing.T) {
	var batch []map[string]any
	for i := range 500 {
		batch = append(batch, map[string]any{"id": fmt.Sprint("m", i), "sum": uint64(math.MaxUint64)})
	}
	for message, want := range map[string]string{
		"m321, which came after m40, was lost": `[{"id":"m40","sum":18446744073709551615},{"id":"m321","sum":18446744073709551615},"… (498 others)"]`,
		"nothing is named":                     `{"id":"m3","sum":18446744073709551615},"… (496 others)"]`,
	} {
		if got, err := asJSON(abridge(map[string]any{"messages": batch}, message)); err != nil || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, %v", message, got, err)
		}
	}
}

func TestClientTextIsEscaped(t *testing.T) {
	const text = "</title></svg><script>x</script>\x1b[2J\r\u202e\xff&"
	op := history.Op{Workload: text, Client: text, Call: text, Error: text, Request: text, Reply: map[string]string{text: text}}
	run := Run{
		Command: text, Ops: []history.Op{op}, Counters: map[string]float64{text: 1},
		Faults:    []history.Span{{Fault: text, Detail: text, Effect: text}},
		Anomalies: []history.Anomaly{{Check: text, Message: text, Evidence: []history.Op{op}}},
	}
	_, page, _ := write(t, run)
	if strings.Contains(page, "<script") || strings.Count(page, "</svg>") != 1 {
		t.Error("the page has a client's markup")
	}
	for _, shown := range []string{page, Summary(run)} {
		for _, raw := range []string{"\x1b", "\r", "\u202e", "\xff"} {
			if strings.Contains(shown, raw) {
				t.Errorf("%q is shown raw", raw)
			}
		}
		if !strings.Contains(shown, `\x1b[2J\r\u202e\xff`) {
			t.Errorf("the text is not spelt out in %s", shown)
		}
	}
}

func TestLongPageStaysSmall(t *testing.T) {
	run := Run{Started: start, Healed: at(3500), Ended: at(3600), Ops: make([]history.Op, 500_000)}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range run.Ops {
		from := random.Float64() * 3600
		run.Ops[i] = call([]string{"send", "receive"}[i%2], outcomes[i%3].name, from, from+math.Pow(10, random.Float64()*6-4))
	}
	for i := range 700 {
		run.Faults = append(run.Faults, history.Span{Fault: fmt.Sprint("fault ", i%20), From: at(float64(5 * i)), To: at(float64(5*i + 2))})
	}
	var page strings.Builder
	if err := writePage(&page, run, newVerdict(run)); err != nil || page.Len() > 1<<20 {
		t.Fatalf("%d bytes, %v", page.Len(), err)
	}
}

func TestCallThatCannotBeEncodedCostsOnlyTheHistory(t *testing.T) {
	ops, dir := []history.Op{{ID: 7, Reply: math.Inf(1)}}, t.TempDir()
	err := Write(dir, Run{Ops: ops, Anomalies: []history.Anomaly{{Check: "lost", Evidence: ops}}})
	if err == nil || !strings.Contains(err.Error(), "call 7") || strings.Contains(err.Error(), PageFile) {
		t.Errorf("got %v", err)
	}
	if verdict, err := ReadVerdict(dir); err != nil || verdict.Verdict != Anomalous {
		t.Errorf("got %+v, %v", verdict, err)
	}
}
