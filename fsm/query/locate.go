package query

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// Locate says, from the catalog, which shards serve a call. It refuses a name that does not exist.
func (r *Reader) Locate(use *forwardpb.Use) (*forwardpb.Location, error) {
	return state.Read(r.state, func(v *state.View) (*forwardpb.Location, error) {
		location := &forwardpb.Location{}
		if use.Group != "" {
			group, err := v.Catalog.Group(use.Group)
			if err != nil {
				return nil, err
			}
			location.Revision = group.Revision
		}
		if use.Topic == "" || state.IsDeadLetterTopic(use.Topic) {
			location.Revision = v.Root.Sharding.GetRevision()
			for _, placement := range v.Root.Sharding.GetPlacements() {
				if placement.Serving {
					location.Shards = append(location.Shards, placement.Shard)
				}
			}
			return location, nil
		}
		topic, err := v.Catalog.Topic(use.Topic)
		if err != nil {
			return nil, err
		}
		location.Shards, location.Revision = topic.Shards, max(location.Revision, topic.Revision)
		return location, nil
	})
}
