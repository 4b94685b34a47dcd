package query

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Locate says, from the catalog, which shards serve a call. It refuses a name that does not exist,
// and a lite call of a group that is not bound to the topic.
func (r *Reader) Locate(use *forwardpb.Use) (*forwardpb.Location, error) {
	return state.Read(r.state, func(v *state.View) (*forwardpb.Location, error) {
		location := &forwardpb.Location{}
		if use.Group != "" {
			group, err := v.Catalog.Group(use.Group)
			if err != nil {
				return nil, err
			} else if use.Lite && group.Config.GetLiteParent() != use.Topic {
				return nil, refusal.GroupNotBound(use.Group, use.Topic)
			}
			location.Revision = group.Revision
		} else if use.Topic == "" {
			location.Revision = v.Root.Sharding.GetRevision()
		}
		if use.Topic != "" {
			topic, err := v.Catalog.Topic(use.Topic)
			owner := v.OwnerOf(use.Topic)
			if err != nil && owner == nil {
				return nil, err
			}
			location.Shards, location.Revision = topic.GetShards(), max(location.Revision, topic.GetRevision(), owner.GetRevision())
		}
		if len(location.Shards) == 0 && v.IsCatalog() {
			location.Shards = v.ServingShards()
		}
		return location, nil
	})
}

// BeingDeleted reports whether the catalog has a tombstone for a group, or for one of some topics.
func (r *Reader) BeingDeleted(topics []string, group string) bool {
	deleted, _ := state.Read(r.state, func(v *state.View) (bool, error) {
		return v.Revisions.Tombstone(state.Name{Text: group, Group: true}) != nil ||
			slices.ContainsFunc(topics, func(topic string) bool { return v.Revisions.Tombstone(state.Name{Text: topic}) != nil }), nil
	})
	return deleted
}

// Claim returns the catalog's claim on a schedule's name. Its generation is 0 if there is none.
func (r *Reader) Claim(name string) (*statepb.ScheduleClaim, error) {
	return state.Read(r.state, func(v *state.View) (*statepb.ScheduleClaim, error) {
		if claim := v.Claim(name); claim != nil {
			return claim, nil
		}
		return &statepb.ScheduleClaim{Name: name}, nil
	})
}

// Claims returns up to limit of the catalog's claims that follow a name.
func (r *Reader) Claims(after string, limit int) ([]*statepb.ScheduleClaim, error) {
	return state.Read(r.state, func(v *state.View) ([]*statepb.ScheduleClaim, error) { return v.Claims(after, limit), nil })
}

// Load returns the size of a shard's messages and timers, and how many schedules it has.
func (r *Reader) Load() (bytes, schedules uint64, err error) {
	bytes, err = state.Read(r.state, func(v *state.View) (bytes uint64, _ error) {
		for id := range v.Catalog.TopicsByID {
			bytes += v.Queues.Index(id).Bytes() + v.Timers.Lane(id).Bytes
		}
		schedules = v.Schedules.Total()
		return bytes, nil
	})
	return bytes, schedules, err
}
