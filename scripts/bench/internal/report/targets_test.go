package report

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

type rounds = map[string][]float64

func resultsOf(row, figure string, values rounds) *Results {
	r := &Results{Verified: true, Complete: true, Scale: 1, Systems: []System{
		{Name: "ferry", Kind: system.Ferry}, {Name: NATSFsync, Kind: system.NATS}, {Name: NATS, Kind: system.NATS}, {Name: RocketMQ, Kind: system.RocketMQ},
	}}
	for name, values := range values {
		add(r.Cell(row, name, ""), figure, values...)
	}
	return r
}

func add(cell *Cell, figure string, values ...float64) {
	for _, value := range values {
		cell.Rounds = append(cell.Rounds, Sample{Figures: map[string]float64{figure: value}})
	}
}

func standingOf(t *testing.T, r *Results, figure string) Standing {
	t.Helper()
	for _, c := range r.Compare() {
		if c.figure == figure {
			return c.Standings[0]
		}
	}
	t.Fatalf("no line has %s", figure)
	return Standing{}
}

func TestVerdicts(t *testing.T) {
	for _, test := range []struct {
		name, row, figure string
		values            rounds
		want              Verdict
	}{
		{"both peers beaten", "send-64", Rate, rounds{"ferry": {30}, NATSFsync: {29}, RocketMQ: {10}}, Met},
		{"one peer not by enough", "send-64", Rate, rounds{"ferry": {30}, NATSFsync: {29}, RocketMQ: {11}}, Missed},
		{"one peer absent", "send-64", Rate, rounds{"ferry": {30}, NATSFsync: {29}}, Open},
		{"one absent, one ahead", "send-64", Rate, rounds{"ferry": {30}, NATSFsync: {31}}, Missed},
		{"ferry absent", "send-64", Rate, rounds{NATSFsync: {29}, RocketMQ: {10}}, Open},
		{"one lucky round", "consume-batch", Rate, rounds{"ferry": {14, 14, 99}, NATSFsync: {10, 10, 10}}, Missed},
		{"a fifth of the time", "failover", Outage, rounds{"ferry": {400}, NATSFsync: {2000}}, Met},
		{"five times the time", "failover", Outage, rounds{"ferry": {2000}, NATSFsync: {400}}, Missed},
		{"within 20% at the median", "more-data", Kept, rounds{"ferry": {0.5, 0.8, 0.9}}, Met},
		{"not within 20%", "more-data", Kept, rounds{"ferry": {0.79}}, Missed},
		{"no election", "overload", Elections, rounds{"ferry": {0}}, Met},
		{"an election in one round", "overload", Elections, rounds{"ferry": {0, 3, 0}}, Missed},
		{"nothing refused", "overload", Refused, rounds{"ferry": {0}}, Missed},
		{"a stalled second", "steady", SlowestSecond, rounds{"ferry": {0}}, Missed},
		{"no target", "steady", Rate, rounds{"ferry": {1}}, ""},
	} {
		if got := standingOf(t, resultsOf(test.row, test.figure, test.values), test.figure).Verdict; got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAFailedRoundVoidsTheOthers(t *testing.T) {
	r := resultsOf("consume-batch", Rate, rounds{"ferry": {99}, NATSFsync: {1}})
	r.Cell("consume-batch", "ferry", "").Failures = []string{"a message was lost"}
	if got := standingOf(t, r, Rate).Verdict; got != Open {
		t.Errorf("got %q, want %q", got, Open)
	}
	if text := r.Text(); r.Failures() != 1 || !strings.Contains(text, "a message was lost") {
		t.Errorf("%d failures, and the text is:\n%s", r.Failures(), text)
	}
}

func TestAPeerIsJudgedAtItsBest(t *testing.T) {
	for _, rates := range [][2]float64{{10, 20}, {20, 10}} {
		r := resultsOf("send-batch", Rate, rounds{"ferry": {30}})
		add(r.Cell("send-batch", NATSFsync, "async"), Rate, rates[0])
		add(r.Cell("send-batch", NATSFsync, "fast batch"), Rate, rates[1])
		if got := standingOf(t, r, Rate).Ratios[NATSFsync]; got != 1.5 {
			t.Errorf("against %v: got %v, want 1.5", rates, got)
		}
	}
}

func TestSavedResultsDrawTheSame(t *testing.T) {
	r, dir := resultsOf("send-64", Rate, rounds{"ferry": {30, 36}, NATSFsync: {20}, RocketMQ: {0.1}}), t.TempDir()
	r.Verified = false
	if err := r.Save(dir); err != nil {
		t.Fatal(err)
	}
	loaded, err := Load(filepath.Join(dir, "results.json"))
	if err != nil {
		t.Fatal(err)
	}
	for _, draw := range []func(*Results) string{(*Results).Text, (*Results).Markdown, (*Results).Chart} {
		if got := draw(loaded); got != draw(r) || !strings.Contains(got, "1.65") || !strings.Contains(got, "NOT VERIFIED") {
			t.Errorf("got\n%s\nwant the ratio 1.65 and a warning, as in\n%s", got, draw(r))
		}
	}
	if err := xml.Unmarshal([]byte(r.Chart()), new(struct{})); err != nil {
		t.Errorf("the chart is not XML: %v", err)
	}
}
