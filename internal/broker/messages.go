package broker

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var findMethod = defineRead("find", (*tenure).find)

// FindMessages returns a page of the messages with an id or a key.
func (b *Broker) FindMessages(ctx context.Context, request *apipb.FindRequest) (*apipb.FoundList, error) {
	var err error
	switch {
	case request.Key == "":
		err = cmp.Or(limits.CheckMessageID(request.MessageId), unlessEmpty(limits.CheckTopic, request.Topic))
	case request.MessageId == "":
		err = cmp.Or(limits.CheckKey(request.Key), limits.CheckTopic(request.Topic))
	default:
		err = fault.New(apipb.Code_BAD_REQUEST, "the look-up has both a message id and a key; give one")
	}
	if err != nil {
		return nil, err
	}
	return findMethod.call(ctx, b, request)
}

func (t *tenure) find(request *apipb.FindRequest) (*apipb.FoundList, error) {
	page, next, err := t.fsm.Find(request, t.cluster.Now())
	list := &apipb.FoundList{NextPage: next}
	for _, seen := range page {
		switch seen.State {
		case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
			seen.Handle = handle.NewSigner(t.fsm.HandleKey(), seen.Delivery.Topic, "").Timer(seen.TopicID, seen.Position, seen.Delivery.Message.Id)
		case apipb.MessageState_MESSAGE_STATE_HALF:
			seen.Handle = t.transactionSigner().Transaction(seen.TopicID, seen.Position)
		}
		list.Found = append(list.Found, seen.Found)
	}
	return list, err
}

// SkipMessage dead-letters a message that a group has not finished.
func (b *Broker) SkipMessage(ctx context.Context, request *apipb.SkipRequest) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_Skip{Skip: known(request)}},
		limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckMessageID(request.MessageId), limits.CheckClientID(request.ClientId))
	return &apipb.Empty{}, err
}

// ResetGroup moves a group's place in a topic.
func (b *Broker) ResetGroup(ctx context.Context, request *apipb.ResetRequest) (*apipb.Progress, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: known(request)}},
		limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId))
	return result.GetProgress(), err
}
