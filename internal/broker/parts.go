package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// missingShards returns the fault of the first shard that did not answer, and the first other error.
func missingShards(errs []error) (missing *apipb.Fault, refused error) {
	for _, err := range errs {
		if fault.Transient(err) {
			missing = cmp.Or(missing, shardFault(err))
		} else {
			refused = cmp.Or(refused, err)
		}
	}
	return missing, refused
}

// shardFault marks a description that lacks a shard's part.
func shardFault(err error) *apipb.Fault {
	return &apipb.Fault{Code: apipb.Code_UNAVAILABLE, Message: "the figures leave out " + err.Error()}
}

// present returns the answers of the shards that have what a call names: a dead-letter queue, a
// subscription or a broadcast client may be on only some. It fails if none has, or if any fails otherwise.
func present[T any](answers []T, errs []error) (found []T, absent error) {
	for i, err := range errs {
		switch {
		case err == nil:
			found = append(found, answers[i])
		case unlessAbsent(err) != nil:
			return nil, err
		case absent == nil || fault.CodeOf(absent) == apipb.Code_TOPIC_NOT_FOUND:
			absent = err
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	return nil, absent
}

// unlessAbsent drops an error which says that something does not exist.
func unlessAbsent(err error) error {
	switch fault.CodeOf(err) {
	case apipb.Code_NOT_FOUND, apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND:
		return nil
	}
	return err
}

func collect[From, To any](items []From, get func(From) To) []To {
	got := make([]To, len(items))
	for i, item := range items {
		got[i] = get(item)
	}
	return got
}
