package stats

import (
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
