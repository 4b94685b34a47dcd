package httpapi

import (
	"cmp"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

const jsonType = "application/json"

// encoding gives what encoding/json gives for --json, but writes as it goes.
var encoding = json.JoinOptions(jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true))

func encode(w io.Writer, value any) error {
	err := json.MarshalEncode(jsontext.NewEncoder(w, encoding), value)
	if reply, ok := w.(*replyWriter); ok && reply.failed {
		return nil // The client has gone, and huma would panic.
	}
	return err
}

// A replyWriter keeps a client that has stopped reading from holding a call's memory.
type replyWriter struct {
	http.ResponseWriter
	room            *memory.Call
	status          int
	writing, failed bool
}

// Unwrap is for http.ResponseController.
func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader keeps the first status.
func (w *replyWriter) WriteHeader(status int) {
	if w.status == 0 {
		w.status = status
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *replyWriter) Write(data []byte) (int, error) {
	if !w.writing {
		w.writing = true
		w.room.Writing(0)
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout)) // If it fails, so does the write.
	count, err := w.ResponseWriter.Write(data)
	w.failed = w.failed || err != nil
	return count, err
}

func (w *replyWriter) end() {
	if w.writing {
		w.room.Written()
	}
}

// delivered reports whether a success was written, as far as this end can tell.
func (w *replyWriter) delivered() bool {
	return w.status == http.StatusOK && !w.failed && http.NewResponseController(w).Flush() == nil
}

// A lazyList builds each item only when it is written, since the bodies of one page may decompress to
// gigabytes.
type lazyList[T any] []func() T

// lazily reserves memory for the stored messages, and for the views of the largest one.
func lazily[Item, T any](c *call, items []Item, message func(Item) *apipb.Delivery, view func(Item) T) (lazyList[T], error) {
	stored, largest := 0, 0
	list := make(lazyList[T], len(items))
	for i, item := range items {
		delivery := message(item)
		stored, largest = stored+delivery.SizeVT(), max(largest, views.BodyCost(delivery.GetMessage()))
		list[i] = func() T { return view(item) }
	}
	c.room.Holding(stored) // Resize gives up the reservation while it waits for a larger one.
	return list, c.room.Resize(c, largest)
}

func itself(delivery *apipb.Delivery) *apipb.Delivery { return delivery }

// MarshalJSONTo implements json.MarshalerTo.
func (l lazyList[T]) MarshalJSONTo(encoder *jsontext.Encoder) error {
	err := encoder.WriteToken(jsontext.BeginArray)
	for _, item := range l {
		if err != nil {
			return err
		}
		err = json.MarshalEncode(encoder, item())
	}
	return cmp.Or(err, encoder.WriteToken(jsontext.EndArray))
}

// Schema implements huma.SchemaProvider.
func (lazyList[T]) Schema(registry huma.Registry) *huma.Schema {
	return registry.Schema(reflect.TypeFor[[]T](), true, "")
}

// viewed returns a function that converts the answer of an admin call, unless the call failed.
func viewed[Answer, View any](view func(Answer) View) func(Answer, error) (View, error) {
	return func(answer Answer, err error) (none View, _ error) {
		if err != nil {
			return none, err
		}
		return view(answer), nil
	}
}
