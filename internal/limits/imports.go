package limits

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounds on one call of an import.
const (
	// ImportFinishes is how many messages it finishes, over all groups. Replicas must agree on it.
	ImportFinishes = 1 << 15
	// ImportNameBytes is the length of a key's name.
	ImportNameBytes = 16
	// streamBytes holds a broker's name, and the longest name of a retry topic.
	streamBytes = 1024
)

// CheckImport refuses an import call of which any part is bad.
func CheckImport(request *apipb.ImportRequest) error {
	if err := cmp.Or(CheckTopic(request.Topic), checkText(apipb.Code_BAD_REQUEST, "stream", request.Stream, streamBytes)); err != nil {
		return err
	}
	if size := request.SizeVT(); size > RequestBytes || len(request.Items) > Batch {
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the import has %d items in %d bytes, and the limits are %d and %d; split it",
			len(request.Items), size, Batch, RequestBytes)
	}
	if request.Next < request.GetExpected() || request.Next > math.MaxInt64 {
		return fault.New(apipb.Code_BAD_REQUEST, "the import ends at offset %d; use %d to %d", request.Next, request.GetExpected(), math.MaxInt64)
	}
	for _, reader := range request.Readers {
		if err := CheckGroup(reader.Group); err != nil {
			return err
		}
	}
	least := request.GetExpected()
	for i, item := range request.Items {
		if item.Offset < least || item.Offset >= request.Next {
			return fault.New(apipb.Code_BAD_REQUEST, "item %d has offset %d; keep the items in order, from %d and below %d", i+1, item.Offset, least, request.Next)
		}
		least = item.Offset + 1
		if err := checkImportItem(request.Topic, item); err != nil {
			return fmt.Errorf("item %d of %d: %w", i+1, len(request.Items), err)
		}
	}
	return nil
}

func checkImportItem(topic string, item *apipb.ImportItem) error {
	queued, message := item.Action == apipb.ImportAction_IMPORT_ACTION_QUEUE, item.Message
	if _, known := apipb.ImportAction_name[int32(item.Action)]; !known {
		return fault.New(apipb.Code_BAD_REQUEST, "action %d is unknown; use the ferry command of the cluster's version", item.Action)
	}
	if size := len(item.Key.GetName()); size != ImportNameBytes && (item.Key != nil || !queued) {
		return fault.New(apipb.Code_BAD_REQUEST, "the key's name has %d bytes; give %d", size, ImportNameBytes)
	}
	var err error
	if item.Group != "" {
		err = CheckGroup(item.Group)
	}
	if item.OriginTopic != "" {
		err = cmp.Or(err, CheckOwnTopic(item.OriginTopic))
	}
	if err != nil || message == nil {
		return err
	}
	if message.Transactional || message.LiteTopic != "" {
		return fault.New(apipb.Code_TYPE_CONFLICT, "the message is transactional or lite, and an import takes neither; send it instead")
	}
	if Replaces(message) {
		return fault.New(apipb.Code_BAD_REQUEST, "the message replaces a key's timers, which an import never does; send it instead")
	}
	return cmp.Or(checkLetter(topic, message), CheckMessage(message))
}
