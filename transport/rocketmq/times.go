package rocketmq

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// ceilMillis rounds up, so that nothing happens earlier than the client asked. It cannot
// overflow on a valid Timestamp or Duration, which span 10,000 years.
func ceilMillis(seconds int64, nanos int32) int64 {
	return seconds*1000 + (int64(nanos)+999_999)/1_000_000
}

// timestampMillis converts a field that is set, or refuses it with code.
func timestampMillis(field string, value *timestamppb.Timestamp, code rmqpb.Code) (int64, error) {
	if !value.IsValid() {
		return 0, refuse(code, "%s of %d s and %d ns is not a time from year 1 to 9999",
			field, value.GetSeconds(), value.GetNanos())
	}
	return ceilMillis(value.Seconds, value.Nanos), nil
}

// durationMillis converts a field, or refuses it with code if it is malformed. Unset is 0.
// The result may be negative, or too long for a time.Duration.
func durationMillis(field string, value *durationpb.Duration, code rmqpb.Code) (int64, error) {
	if value != nil && !value.IsValid() {
		return 0, refuse(code, "%s of %d s and %d ns is malformed, or over 10,000 years", field, value.Seconds, value.Nanos)
	}
	// Division rounds a negative number up already.
	if value.GetNanos() < 0 {
		return value.Seconds*1000 + int64(value.Nanos)/1_000_000, nil
	}
	return ceilMillis(value.GetSeconds(), value.GetNanos()), nil
}

// clampFraction returns the limit for a value that exceeds it by less than one unit,
// because RocketMQ truncates to the unit before comparing. Otherwise it returns millis.
func clampFraction(millis int64, value *durationpb.Duration, limit, unit time.Duration) int64 {
	if value.AsDuration() < limit+unit {
		return min(millis, limit.Milliseconds())
	}
	return millis
}

// invisibleMillis converts the invisible time of a receive or a change. The broker checks its range.
func invisibleMillis(value *durationpb.Duration) (int64, error) {
	millis, err := durationMillis("invisible_duration", value, rmqpb.Code_ILLEGAL_INVISIBLE_TIME)
	return clampFraction(millis, value, limits.LongestInvisible, time.Millisecond), err
}

func timestampOf(millis int64) *timestamppb.Timestamp {
	return timestamppb.New(time.UnixMilli(millis))
}

func durationOf(millis int64) *durationpb.Duration {
	return &durationpb.Duration{Seconds: millis / 1000, Nanos: int32(millis%1000) * 1_000_000}
}
