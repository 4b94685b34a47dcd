package letterimport

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// shard keeps one stream as apply does, and fails some calls before or after applying them.
type shard struct {
	random   *rand.Rand
	position *apipb.ImportPosition
	letters  []uint64
}

func (s *shard) apply(request *apipb.ImportRequest) (*apipb.ImportResponse, error) {
	if s.random.IntN(12) == 0 {
		return nil, errors.New("not applied")
	}
	applied := (s.position != nil) == (request.Expected != nil) && s.position.GetNext() == request.GetExpected()
	if applied {
		for _, item := range request.Items {
			s.letters = append(s.letters, item.Offset)
		}
		s.position = &apipb.ImportPosition{Stream: request.Stream, Next: max(request.Next, s.position.GetNext()), Held: uint64(len(s.letters))}
	}
	if s.random.IntN(12) == 0 {
		return nil, errors.New("the answer was lost")
	}
	return &apipb.ImportResponse{Applied: applied, Position: s.position}, nil
}

func TestEachLetterIsStoredOnceThroughFailuresAndNewShards(t *testing.T) {
	const letters = 40
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		shards, homes := []*shard{{random: random}, {random: random}}, make(map[uint64]int)
		var position *apipb.ImportPosition
		for position.GetNext() < letters {
			if len(shards) < 4 && random.IntN(8) == 0 {
				shards = append(shards, &shard{random: random})
			}
			request := &apipb.ImportRequest{Stream: "s", Next: min(position.GetNext()+1+random.Uint64N(6), letters)}
			if position != nil {
				request.Expected = &position.Next
			}
			var places []int
			for offset := position.GetNext(); offset < request.Next; offset++ {
				if _, has := homes[offset]; !has {
					homes[offset] = random.IntN(len(shards))
				}
				request.Items, places = append(request.Items, &apipb.ImportItem{Offset: offset}), append(places, homes[offset])
			}
			parts, pages := make([]Part, len(shards)), make([]*apipb.ImportStatus, len(shards))
			for i, s := range shards {
				parts[i] = s.apply
			}
			response, err := Import(parts, request, places)
			if position = response.GetPosition(); err == nil {
				continue
			}
			// The next run starts from the status.
			for i, s := range shards {
				if s.position != nil {
					pages[i] = &apipb.ImportStatus{Positions: []*apipb.ImportPosition{s.position}}
				}
			}
			if status := Status(pages); len(status.Positions) > 0 {
				position = status.Positions[0]
			}
		}
		var all []uint64
		for i, s := range shards {
			if all = append(all, s.letters...); slices.ContainsFunc(s.letters, func(offset uint64) bool { return homes[offset] != i }) {
				t.Fatalf("seed %d: shard %d has %v, and the homes are %v", seed, i, s.letters, homes)
			}
		}
		if slices.Sort(all); len(all) != letters || len(slices.Compact(all)) != letters || position.Held != letters {
			t.Fatalf("seed %d: the shards have %v, and the position is %v", seed, all, position)
		}
	}
}

func TestAPageEndsWhereTheShortestDoes(t *testing.T) {
	at := func(stream string, next, read uint64) *apipb.ImportPosition {
		return &apipb.ImportPosition{Stream: stream, Next: next, Held: 2, Readers: []*apipb.ImportReader{{Group: "g", Offset: read, Held: 1}}}
	}
	got := Status([]*apipb.ImportStatus{{Positions: []*apipb.ImportPosition{at("a", 9, 3), at("b", 1, 1)}}, {Positions: []*apipb.ImportPosition{at("a", 7, 5)}}, nil}).Positions
	if len(got) != 1 || got[0].Next != 7 || got[0].Held != 4 || got[0].Readers[0].Offset != 3 || got[0].Readers[0].Held != 2 {
		t.Errorf("got %v", got)
	}
}
