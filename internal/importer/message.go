package importer

import (
	"cmp"
	"errors"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/remoting/convert"
)

// fill gives an item its message, or marks it as refused and tells the tally why.
func fill(item *apipb.ImportItem, topic string, stored *remoting.Message, dueMs *int64, tally *tally) {
	var err error
	if item.Message, err = messageOf(stored, dueMs); err != nil {
		item.Message, item.Refused = nil, true
		tally.addRefused(Gap{Topic: topic, Group: item.Group, MessageID: idOf(stored), Count: 1, Reason: err.Error()})
	}
}

// idOf is the id that a client shows. Without one of its own, that is where the message was first stored.
func idOf(stored *remoting.Message) string {
	if id := cmp.Or(stored.Properties.Get(remoting.PropertyID), stored.Properties.Get(remoting.PropertyOriginID)); id != "" {
		return id
	}
	return stored.OffsetID()
}

func messageOf(stored *remoting.Message, dueMs *int64) (*apipb.Message, error) {
	body, err := remoting.Inflate(stored.Body, stored.SysFlag, limits.BodyBytes)
	if err != nil {
		return nil, err
	}
	message := convert.Content(stored.Properties, body)
	if message.LiteTopic != "" {
		return nil, errors.New("it is in a lite topic, whose offsets are not imported")
	}
	if dueMs != nil {
		convert.Schedule(message, *dueMs)
	}
	if message.Id == "" {
		message.Id = idOf(stored)
	}
	// A send id gets the message the limits of classic clients, and lets it share its id.
	message.Flag, message.BornMs, message.SendId = stored.Flag, stored.BornMs, checksum(stored)
	// The gRPC proxy sends as itself, and keeps the real sender in a property.
	message.BornHost = cmp.Or(stored.Properties.Get(remoting.PropertyBornHost), stored.BornHost.String())
	return message, limits.CheckMessage(message)
}
