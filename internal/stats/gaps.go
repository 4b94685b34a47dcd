package stats

import (
	"math"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// HasGaps reports whether another node may know more.
func HasGaps(history *apipb.HistoryResponse) bool {
	return len(history.Points) == 0 || slices.ContainsFunc(history.Points, isIncomplete)
}

func isIncomplete(point *apipb.HistoryPoint) bool { return !point.Known || point.MissedMs > 0 }

// FillGaps copies into a history the steps of which another node knows more. The other may be nil.
func FillGaps(history, other *apipb.HistoryResponse) {
	if other.GetStepMs() != history.StepMs {
		return
	}
	if len(history.Points) == 0 {
		history.StartMs, history.Points, history.Coarse = other.StartMs, other.Points, other.Coarse
	}
	for i, point := range other.Points {
		at := int((other.StartMs-history.StartMs)/history.StepMs) + i
		if at < 0 || at >= len(history.Points) || !point.Known {
			continue
		}
		if own := history.Points[at]; !own.Known || point.MissedMs < own.MissedMs {
			history.Points[at], history.Coarse = point, history.Coarse || other.Coarse
		}
	}
}

// SumHistories adds up the shards' histories. A step is a gap if it is one in any. A shard that did not
// answer is nil, and makes every step one.
func SumHistories(parts []*apipb.HistoryResponse) *apipb.HistoryResponse {
	sum, complete := &apipb.HistoryResponse{StepMs: stepMs}, !slices.Contains(parts, nil)
	parts = slices.DeleteFunc(slices.Clone(parts), func(part *apipb.HistoryResponse) bool { return len(part.GetPoints()) == 0 })
	if len(parts) == 0 {
		return sum
	}
	// One node may be a step ahead of another.
	first, end := step(math.MaxInt32), step(math.MaxInt32)
	for _, part := range parts {
		first, end = min(first, stepAt(part.StartMs)), min(end, stepAt(part.StartMs)+step(len(part.Points)))
		sum.Coarse = sum.Coarse || part.Coarse
	}
	sum.StartMs = first.startMs()
	for s := first; s < end; s++ {
		total := &apipb.HistoryPoint{Known: complete}
		for _, part := range parts {
			if at := s - stepAt(part.StartMs); at >= 0 {
				point := part.Points[at]
				total.Known, total.MissedMs, total.Backlog = total.Known && point.Known, max(total.MissedMs, point.MissedMs), total.Backlog+point.Backlog
				total.InRate, total.OutRate = rounded(total.InRate+point.InRate), rounded(total.OutRate+point.OutRate)
			}
		}
		if !total.Known {
			total = &apipb.HistoryPoint{}
		}
		sum.Points = append(sum.Points, total)
	}
	return sum
}
