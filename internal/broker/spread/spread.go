// Package spread splits a call among the shards of a topic, and merges their answers. It is pure.
package spread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// Part is the handles of a request that go to one shard.
type Part struct {
	Shard   uint32
	Handles []string
	// At has the index of each in the request.
	At []int
}

type parts []Part

func (p *parts) add(shard uint32, at int, text string) {
	i := slices.IndexFunc(*p, func(part Part) bool { return part.Shard == shard })
	if i < 0 {
		i, *p = len(*p), append(*p, Part{Shard: shard})
	}
	part := &(*p)[i]
	part.Handles, part.At = append(part.Handles, text), append(part.At, at)
}

// Handles gives each handle to the shard that made it. One that names none of the shards goes to
// the first, which refuses it.
func Handles(handles []string, shards []uint32) []Part {
	var split parts
	for at, text := range handles {
		split.add(makerOf(text, shards), at, text)
	}
	return split
}

// Recalls is Handles for timers. A key goes to each of the topic's shards.
func Recalls(handles []string, shards, makers []uint32) []Part {
	var split parts
	for at, text := range handles {
		if !strings.HasPrefix(text, leader.KeyPrefix) {
			split.add(makerOf(text, makers), at, text)
			continue
		}
		for _, shard := range shards {
			split.add(shard, at, text)
		}
	}
	return split
}

func makerOf(text string, shards []uint32) uint32 {
	if shard := handle.Shard(text); slices.Contains(shards, shard) {
		return shard
	}
	return shards[0]
}

// Acks gives each of a request's handles its result, or its shard's error. It fails if every shard did.
func Acks(count int, split []Part, answers []*apipb.AckResponse, errs []error) (*apipb.AckResponse, error) {
	if !slices.Contains(errs, nil) {
		return nil, gravest(errs...)
	}
	results := make([]*apipb.Fault, count)
	for i, part := range split {
		for j, at := range part.At {
			if errs[i] != nil {
				results[at] = fault.Encode(errs[i])
			} else {
				results[at] = answers[i].Results[j]
			}
		}
	}
	return &apipb.AckResponse{Results: results}, nil
}

// Cancels is Acks for the parts of Recalls. A key is cancelled only if every shard has answered.
func Cancels(count int, split []Part, answers []*apipb.CancelResponse, errs []error) (*apipb.CancelResponse, error) {
	if !slices.Contains(errs, nil) {
		return nil, gravest(errs...)
	}
	outcomes := make([][]*apipb.Cancelled, count)
	for i, part := range split {
		for j, at := range part.At {
			outcome := &apipb.Cancelled{Fault: fault.Encode(errs[i])}
			if errs[i] == nil {
				outcome = answers[i].Results[j]
			}
			outcomes[at] = append(outcomes[at], outcome)
		}
	}
	response := &apipb.CancelResponse{}
	for _, ofOne := range outcomes {
		response.Results = append(response.Results, sumCancels(ofOne))
	}
	return response, nil
}

// sumCancels counts what was cancelled now, and only without that what an earlier cancel took.
func sumCancels(outcomes []*apipb.Cancelled) *apipb.Cancelled {
	if len(outcomes) == 1 {
		return outcomes[0]
	}
	fresh, repeated := &apipb.Cancelled{}, &apipb.Cancelled{Repeat: true}
	var failure error
	for _, outcome := range outcomes {
		switch err := fault.Decode(outcome.Fault); {
		case fault.CodeOf(err) == apipb.Code_NOT_PENDING:
		case err != nil:
			failure = gravest(failure, err)
		case outcome.Repeat:
			repeated.Count += outcome.Count
		default:
			fresh.Count, fresh.MessageId = fresh.Count+outcome.Count, cmp.Or(fresh.MessageId, outcome.MessageId)
		}
	}
	switch {
	case failure != nil && fresh.Count > 0:
		return &apipb.Cancelled{Fault: fault.Encode(partly("cancelled", failure))}
	case failure != nil:
		return &apipb.Cancelled{Fault: fault.Encode(failure)}
	case fresh.Count > 0:
		return fresh
	case repeated.Count > 0:
		return repeated
	}
	return outcomes[0]
}

func partly(done string, failure error) error {
	return fault.New(apipb.Code_OUTCOME_UNKNOWN, "only some of the timers may be %s (%v); it is safe to repeat", done, failure)
}

// Reschedules returns the oldest timer that any shard has moved by a key, with the count of all.
func Reschedules(answers []*apipb.Timer, errs []error) (oldest *apipb.Timer, failure error) {
	var moved uint64
	for i, answer := range answers {
		if errs[i] == nil {
			if moved += answer.Moved; oldest == nil || answer.StoredMs < oldest.StoredMs {
				oldest = answer
			}
		} else if fault.CodeOf(errs[i]) != apipb.Code_NOT_PENDING {
			failure = gravest(failure, errs[i])
		}
	}
	switch {
	case oldest == nil:
		return nil, cmp.Or(failure, errs[0])
	case failure != nil:
		return nil, partly("moved", failure)
	}
	oldest.Moved = moved
	return oldest, nil
}

// Decision returns the answer of the shard that knows a transaction.
func Decision(answers []*apipb.Transaction, errs []error) (*apipb.Transaction, error) {
	at := slices.Index(errs, nil)
	if at < 0 {
		at = max(0, slices.IndexFunc(errs, func(err error) bool { return fault.CodeOf(err) != apipb.Code_INVALID_TRANSACTION }))
	}
	return answers[at], errs[at]
}

// LiteSync returns the sync for each place among a topic's shards, or nil where it changes nothing.
func LiteSync(request *apipb.SyncLiteRequest, shards int) []*apipb.SyncLiteRequest {
	syncs := make([]*apipb.SyncLiteRequest, shards)
	for place := range syncs {
		syncs[place] = &apipb.SyncLiteRequest{Topic: request.Topic, Group: request.Group, ClientId: request.ClientId, Action: request.Action, Start: request.Start}
	}
	for _, name := range request.LiteTopics {
		sync := syncs[shardkey.Of(name).Among(shards)]
		sync.LiteTopics = append(sync.LiteTopics, name)
	}
	partial := request.Action == apipb.LiteAction_LITE_ACTION_ADD || request.Action == apipb.LiteAction_LITE_ACTION_REMOVE
	for place, sync := range syncs {
		if partial && len(request.LiteTopics) > 0 && len(sync.LiteTopics) == 0 {
			syncs[place] = nil
		}
	}
	return syncs
}

// LiteQuota refuses an add or a replace that would take a client past its quota. A shard that did not answer is nil.
func LiteQuota(request *apipb.SyncLiteRequest, rooms []*forwardpb.LiteRoom) error {
	var held, added, quota int
	for _, room := range rooms {
		held, added, quota = held+int(room.GetHeld()), added+int(room.GetAdded()), max(quota, int(room.GetQuota()))
	}
	total := held + added
	if request.Action == apipb.LiteAction_LITE_ACTION_REPLACE {
		total = len(request.LiteTopics)
	}
	if added > 0 && total > quota {
		return refusal.LiteQuotaExceeded(request.ClientId, total, quota)
	}
	return nil
}
