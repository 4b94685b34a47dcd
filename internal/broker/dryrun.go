package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var dryRunCall = onLeader(forwardpb.LeaderServer.DryRun)

// DryRun puts changes through the checks of their calls, here and on the leader, and proposes none.
func (b *Broker) DryRun(ctx context.Context, request *apipb.DryRunRequest) (*apipb.DryRunResponse, error) {
	if len(request.Changes) > limits.Batch {
		return nil, limits.CheckBatch("changes", len(request.Changes))
	}
	refusals := map[uint32]*apipb.Fault{}
	sound := &forwardpb.DryRunCommands{Commands: map[uint32]*statepb.Command{}, Others: map[uint32]*apipb.Change{}}
	for i, change := range request.Changes {
		switch command, err := checkChange(change); {
		case err != nil:
			refusals[uint32(i)] = fault.Encode(err)
		case command != nil:
			sound.Commands[uint32(i)] = command
		default:
			sound.Others[uint32(i)] = change
		}
	}
	refused, err := rerouted(ctx, b.router, func() (map[uint32]*apipb.Fault, error) {
		if b.router.split() {
			return b.router.dryRunSplit(ctx, sound)
		}
		return b.router.dryRunUnsplit(ctx, sound)
	})
	if err != nil {
		return nil, err
	}
	maps.Copy(refusals, refused)
	return &apipb.DryRunResponse{Refusals: refusals}, nil
}

func (r *router) dryRunUnsplit(ctx context.Context, changes *forwardpb.DryRunCommands) (map[uint32]*apipb.Fault, error) {
	refusals, plain := map[uint32]*apipb.Fault{}, &forwardpb.DryRunCommands{Commands: map[uint32]*statepb.Command{}, Others: changes.Others}
	for position, command := range changes.Commands {
		if command, err := withoutShards(command); err != nil {
			refusals[position] = fault.Encode(err)
		} else {
			plain.Commands[position] = command
		}
	}
	reply, err := dryRunCall.call(ctx, r.shard(0), plain)
	maps.Copy(refusals, reply.GetRefusals())
	return refusals, err
}

// dryRunSplit asks the catalog, and then the shards about the changes that they have a say in.
func (r *router) dryRunSplit(ctx context.Context, changes *forwardpb.DryRunCommands) (map[uint32]*apipb.Fault, error) {
	reply, err := dryRunCall.call(ctx, r.meta(), changes)
	if err != nil {
		return nil, err
	}
	refusals, questions := map[uint32]*apipb.Fault{}, shardQuestions{}
	maps.Copy(refusals, reply.Refusals)
	for position, command := range changes.Commands {
		if refusals[position] == nil {
			if err := questions.addCommand(ctx, r, position, command); err != nil {
				return nil, err
			}
		}
	}
	for position, change := range changes.Others {
		name := cmp.Or(change.GetCreateSchedule().GetName(), change.GetUpdateSchedule().GetName(), change.GetDeleteSchedule().GetName())
		if name == "" {
			continue
		}
		if shard, err := (scheduleClaims{r}).holder(ctx, name); err != nil {
			return nil, err
		} else if shard != nil {
			questions.of(shard).Others[position] = change
		}
	}
	answers, err := questions.ask(ctx, r)
	for _, question := range questions {
		for position, change := range question.Others {
			// The catalog has no schedule, and a new one may be for another shard than an old claim's.
			if change.GetCreateSchedule() == nil {
				delete(refusals, position)
			} else if answers[position].GetCode() != apipb.Code_ALREADY_EXISTS {
				delete(answers, position)
			}
		}
	}
	maps.Copy(refusals, answers)
	return refusals, err
}

// shardQuestions is a dry run for each shard that must be asked.
type shardQuestions map[*dispatcher]*forwardpb.DryRunCommands

func (q shardQuestions) of(shard *dispatcher) *forwardpb.DryRunCommands {
	if q[shard] == nil {
		q[shard] = &forwardpb.DryRunCommands{Commands: map[uint32]*statepb.Command{}, Others: map[uint32]*apipb.Change{}}
	}
	return q[shard]
}

// addCommand adds a change of the catalog if a shard could refuse it: one that lowers a topic's
// queues, or makes a group a lite group, or turns its broadcast on or off.
func (q shardQuestions) addCommand(ctx context.Context, r *router, position uint32, command *statepb.Command) error {
	var names forwardpb.Use
	if topic := command.GetUpdateTopic(); topic.GetConfig().GetQueues() > 0 {
		config, err := topicConfigCall.call(ctx, r.meta(), &apipb.Name{Name: topic.Name})
		if err != nil || topic.Config.GetQueues() >= limits.QueuesOf(topic.Name, config) {
			return unlessAbsent(err)
		}
		names.Topic = topic.Name
		command = &statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{Name: topic.Name, Config: topic.Config}}}
	} else if group := command.GetUpdateGroup(); group.GetConfig() != nil && (group.Config.Broadcast != nil || group.Config.GetLiteParent() != "") {
		config, err := groupConfigCall.call(ctx, r.meta(), &apipb.Name{Name: group.Name})
		switches := group.Config.Broadcast != nil && *group.Config.Broadcast != config.GetBroadcast()
		if parent := group.Config.GetLiteParent(); err != nil || !switches && (parent == "" || parent == config.GetLiteParent()) {
			return unlessAbsent(err)
		}
		names.Group = group.Name
	} else {
		return nil
	}
	location, err := locateCall.call(ctx, r.meta(), &names)
	for _, id := range location.GetShards() {
		q.of(r.shard(id)).Commands[position] = command
	}
	return unlessAbsent(err)
}

// ask returns one refusal for each change that some shard refuses. Every shard that is asked must answer.
func (q shardQuestions) ask(ctx context.Context, r *router) (map[uint32]*apipb.Fault, error) {
	refusals := map[uint32]*apipb.Fault{}
	if len(q) == 0 {
		return refusals, nil
	}
	latest, err := locateCall.call(ctx, r.meta(), &forwardpb.Use{})
	if err != nil {
		return refusals, unsent(err)
	}
	shards := slices.SortedFunc(maps.Keys(q), func(a, b *dispatcher) int { return cmp.Compare(b.id, a.id) })
	replies, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.DryRunResponse, error) {
		return dryRunCall.call(leader.WithRevision(ctx, latest.Revision), shard, q[shard])
	})
	for _, reply := range replies {
		maps.Copy(refusals, reply.GetRefusals())
	}
	return refusals, unsent(cmp.Or(errs...))
}

// checkChange checks a change's input. It returns no command if the leader makes that.
func checkChange(change *apipb.Change) (*statepb.Command, error) {
	switch kind := change.Kind.(type) {
	case *apipb.Change_Growth:
		return nil, nil
	case *apipb.Change_CreateSchedule, *apipb.Change_UpdateSchedule:
		return nil, checkScheduleRequest(cmp.Or(change.GetCreateSchedule(), change.GetUpdateSchedule()))
	case *apipb.Change_DeleteSchedule:
		return nil, limits.CheckScheduleName(kind.DeleteSchedule.Name)
	}
	return commandFor(change)
}
