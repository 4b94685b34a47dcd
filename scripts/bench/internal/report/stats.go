package report

import (
	"math"
	"slices"
)

// Spread is the median and range of some values. It is all zeros if there are none.
type Spread struct {
	Count  int     `json:"rounds"`
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// Summarize returns the median and the range.
func Summarize(values []float64) Spread {
	count := len(values)
	if count == 0 {
		return Spread{}
	}
	sorted := slices.Sorted(slices.Values(values))
	return Spread{Count: count, Median: (sorted[(count-1)/2] + sorted[count/2]) / 2, Min: sorted[0], Max: sorted[count-1]}
}

// Percentile returns the nearest-rank percentile. It sorts values, which must not be empty.
func Percentile(values []float64, percent float64) float64 {
	slices.Sort(values)
	return values[max(1, int(math.Ceil(percent*float64(len(values))/100)))-1]
}

// Growth is the mean of a series' last third over that of its middle third. The
// first is left out, since caches and the dedup window fill in it. The series
// must have at least three values.
func Growth(series []float64) float64 {
	third := len(series) / 3
	var middle, last float64
	for i := range third {
		middle += series[len(series)-2*third+i]
		last += series[len(series)-third+i]
	}
	return last / middle
}
