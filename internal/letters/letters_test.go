package letters

import (
	"context"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestATextIsFoundWhereverAStreamIsSplit(t *testing.T) {
	const stream = "hay needle hay needl"
	for size := 1; size <= len(stream); size++ {
		for text, want := range map[string]bool{"needle": true, "h": true, stream: true, "needlehay": false} {
			f := finder{text: []byte(text)}
			for at := 0; at < len(stream); at += size {
				_, _ = f.Write([]byte(stream[at:min(at+size, len(stream))]))
			}
			if f.found != want || len(f.window) >= len(text) {
				t.Errorf("%q in pieces of %d: found is %v, and %q is kept", text, size, f.found, f.window)
			}
		}
	}
}

// recorder notes which call a sweep makes.
type recorder struct {
	apipb.AdminClient
	called string
}

func (r *recorder) note(name string) (*apipb.DeadLetterOutcome, error) {
	r.called = name
	return &apipb.DeadLetterOutcome{}, nil
}

func (r *recorder) PurgeDeadLetters(context.Context, *apipb.DeadLetterSelection, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error) {
	return r.note("purge")
}

func (r *recorder) SweepDeadLetters(context.Context, *apipb.DeadLetterSweep, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error) {
	return r.note("sweep")
}

// The older call has no room for a filter, so it would take every letter.
func TestOnlyASweepOfAllOrOfIDsMakesTheOlderCall(t *testing.T) {
	for filter, want := range map[*apipb.DeadLetterFilter]string{
		nil:                         "purge",
		{MessageIds: []string{"m"}}: "purge",
		{MessageIds: []string{"m"}, Offsets: []uint64{0}}: "sweep",
		{EndOffset: new(uint64)}:                          "sweep",
		{Key: new("")}:                                    "sweep",
		{FromMs: new(int64)}:                              "sweep",
	} {
		admin := new(recorder)
		if _, err := Sweep(t.Context(), admin, &apipb.DeadLetterSweep{Filter: filter, Purge: true}); err != nil || admin.called != want {
			t.Errorf("%v made the call %q, and not %q: %v", filter, admin.called, want, err)
		}
	}
}
