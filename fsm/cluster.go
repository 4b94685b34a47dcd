package fsm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// clusterHandler changes the settings, the members and the feature level.
type clusterHandler struct {
	state     *state.State
	catalog   *catalogHandler
	users     *userHandler
	placement *placementHandler
}

func (h *clusterHandler) setSettings(change *apipb.Settings, result *statepb.Result) error {
	root := h.state.Root
	root.Settings = root.Settings.CloneVT()
	proto.Merge(root.Settings, change)
	h.state.PublishCluster()
	result.Settings = root.Settings
	return nil
}

// putMember adds or updates a member, and drops any that it replaces.
func (h *clusterHandler) putMember(member *apipb.Member, replaces ...string) error {
	if level := h.state.Root.FeatureLevel; member.FeatureLevel < level {
		return refusal.MemberLevelTooLow(member.Name, member.FeatureLevel, level)
	}
	others := h.membersWithout(append(replaces, member.Id)...)
	if slices.ContainsFunc(others, func(other *apipb.Member) bool { return other.Name == member.Name }) {
		return refusal.MemberNameTaken(member.Name)
	}
	h.setMembers(append(others, member))
	return nil
}

func (h *clusterHandler) removeMember(command *statepb.RemoveMember) error {
	if command.Successor != nil {
		return h.putMember(command.Successor, command.Id)
	}
	h.placement.endDraining(command.Id)
	h.setMembers(h.membersWithout(command.Id))
	return nil
}

func (h *clusterHandler) membersWithout(ids ...string) []*apipb.Member {
	return slices.DeleteFunc(slices.Clone(h.state.Root.Members), func(member *apipb.Member) bool { return slices.Contains(ids, member.Id) })
}

// setMembers also raises the feature level to the least of the members', including those that are down.
func (h *clusterHandler) setMembers(members []*apipb.Member) {
	slices.SortFunc(members, func(a, b *apipb.Member) int { return strings.Compare(a.Id, b.Id) })
	h.state.Root.Members = members
	if len(members) > 0 {
		least := slices.MinFunc(members, func(a, b *apipb.Member) int { return cmp.Compare(a.FeatureLevel, b.FeatureLevel) })
		h.raiseLevel(least.FeatureLevel)
	}
	h.state.PublishCluster()
}

// raiseLevel migrates the state to a feature level, if that is higher than its own. Every
// replica does so at the same entry.
func (h *clusterHandler) raiseLevel(level uint32) {
	s, before := h.state, h.state.Root.FeatureLevel
	s.SetLevel(max(before, level))
	if before < 3 && level >= 3 {
		h.users.upgrade()
		h.catalog.upgrade()
		s.Results.Rewrite(upgradeResult)
		s.Root.SendMarks = &statepb.SendMarks{}
	}
}
