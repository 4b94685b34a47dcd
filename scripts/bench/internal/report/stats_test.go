package report

import "testing"

func TestSummarize(t *testing.T) {
	for _, test := range []struct {
		values []float64
		want   Spread
	}{
		{nil, Spread{}},
		{[]float64{7}, Spread{1, 7, 7, 7}},
		{[]float64{100, 1, 2}, Spread{3, 2, 1, 100}},
		{[]float64{4, 100, 1, 2}, Spread{4, 3, 1, 100}},
	} {
		if got := Summarize(test.values); got != test.want {
			t.Errorf("%v: got %+v, want %+v", test.values, got, test.want)
		}
	}
}

func TestPercentile(t *testing.T) {
	for _, test := range []struct{ count, percent, want float64 }{{200, 50, 100}, {200, 99, 198}, {100, 99, 99}, {10, 99, 10}, {1, 50, 1}} {
		var values []float64
		for value := test.count; value > 0; value-- {
			values = append(values, value)
		}
		if got := Percentile(values, test.percent); got != test.want {
			t.Errorf("p%v of 1 to %v: got %v, want %v", test.percent, test.count, got, test.want)
		}
	}
}

func TestGrowthIgnoresTheFirstThird(t *testing.T) {
	if got := Growth([]float64{1, 2, 5, 9, 11, 10, 10}); got != 1 {
		t.Errorf("a series that levels off grew by %v", got)
	}
	if got := Growth([]float64{10, 10, 10, 10, 14, 16}); got != 1.5 {
		t.Errorf("got %v, want 1.5", got)
	}
}
