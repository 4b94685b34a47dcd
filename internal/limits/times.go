package limits

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// CheckBrowse checks a request to read a topic by time.
func CheckBrowse(request *apipb.BrowseRequest) error {
	err := cmp.Or(CheckTopic(request.Topic), checkTimeRange(request.FromMs, request.ToMs))
	if request.LiteTopic != "" {
		err = cmp.Or(err, CheckLiteTopic(request.LiteTopic))
	}
	return err
}

// CheckTimerCount checks a request to count timers. Its numbers can then be added without overflow.
func CheckTimerCount(request *apipb.CountTimersRequest) error {
	const most = 1 << 60
	for _, millis := range []int64{request.GetFromMs(), request.GetToMs(), request.GetAlignMs(), request.StepMs} {
		if millis < -most || millis > most {
			return fault.New(apipb.Code_BAD_REQUEST, "%d ms is over the limit of %d for a time or a step; leave an open end out", millis, int64(most))
		}
	}
	if request.StepMs < 0 || request.StepMs == 0 && request.AlignMs != nil {
		return fault.New(apipb.Code_BAD_REQUEST, "the step is %d ms; give one above 0 to count in buckets", request.StepMs)
	}
	return cmp.Or(CheckTopic(request.Topic), checkTimeRange(request.FromMs, request.ToMs))
}

// TooManyBuckets refuses a count whose step is too small for its range.
func TooManyBuckets(buckets int64) error {
	return fault.New(apipb.Code_BAD_REQUEST, "the range has %d buckets, and the limit is %d; give a longer step or a shorter range", buckets, Batch)
}

func checkTimeRange(from, to *int64) error {
	if from != nil && to != nil && *from > *to {
		return fault.New(apipb.Code_BAD_REQUEST, "from_ms, %d, is after to_ms, %d; swap them", *from, *to)
	}
	return nil
}
