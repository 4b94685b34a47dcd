package fsm

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// claimHandler keeps schedules' names unique in a split cluster. A shard makes a schedule only under
// a claim from the catalog. The catalog drops a claim only once its shard has voided it, which the
// shard does only if it has no such schedule, and after which it makes none under that claim.
type claimHandler struct{ state *state.State }

func (h *claimHandler) claim(command *statepb.Command, result *statepb.Result) error {
	s, wanted := h.state, command.GetClaimSchedule()
	switch held := s.Claim(wanted.Name); {
	case held != nil && held.Shard != wanted.Shard:
		result.Claims = []*statepb.ScheduleClaim{held}
		return nil
	case held != nil:
	case s.Root.Sharding.Claims >= limits.Schedules:
		return refusal.TooManySchedules(s.Root.Sharding.Claims)
	default:
		s.ChangeSharding(func(sharding *statepb.Sharding) { sharding.Claims++ })
	}
	claim := &statepb.ScheduleClaim{Name: wanted.Name, Shard: wanted.Shard, Generation: s.Root.Sharding.History + s.NewID()}
	s.PutClaim(claim)
	result.Claims = []*statepb.ScheduleClaim{claim}
	return nil
}

func replayClaim(s *state.State, command *statepb.Command, result *statepb.Result) {
	if held := s.Claim(command.GetClaimSchedule().GetName()); held != nil {
		result.Claims = []*statepb.ScheduleClaim{held}
	}
}

func (h *claimHandler) void(command *statepb.Command, result *statepb.Result) error {
	s := h.state
	if !s.IsShard() {
		return refusal.WrongGroup()
	}
	s.ChangeSharding(func(sharding *statepb.Sharding) {
		for _, claim := range command.GetVoidClaims().GetClaims() {
			if s.Schedules.Get(claim.Name) == nil {
				sharding.VoidGeneration = max(sharding.VoidGeneration, claim.Generation)
				result.Claims = append(result.Claims, claim)
			}
		}
	})
	return nil
}

func replayVoid(s *state.State, command *statepb.Command, result *statepb.Result) {
	for _, claim := range command.GetVoidClaims().GetClaims() {
		if claim.Generation <= s.Root.Sharding.GetVoidGeneration() && s.Schedules.Get(claim.Name) == nil {
			result.Claims = append(result.Claims, claim)
		}
	}
}

func (h *claimHandler) drop(command *statepb.Command, _ *statepb.Result) error {
	s := h.state
	s.ChangeSharding(func(sharding *statepb.Sharding) {
		for _, claim := range command.GetDropClaims().GetClaims() {
			if held := s.Claim(claim.Name); held != nil && held.Generation == claim.Generation {
				s.DeleteClaim(claim.Name)
				sharding.Claims--
			}
		}
	})
	return nil
}
