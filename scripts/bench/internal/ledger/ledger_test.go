package ledger

import (
	"bytes"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	// Messages 0 to 2 are acknowledged, and 0 and 2 are read. The outcome of 3 is unknown.
	for name, test := range map[string]struct {
		then func(*Ledger)
		want string
	}{
		"all read":        {func(l *Ledger) { l.Read(l.ID(1), l.Body(1)) }, ""},
		"unacked arrives": {func(l *Ledger) { l.Read(l.ID(1), l.Body(1)); l.Read(l.ID(3), l.Body(3)) }, ""},
		"read before ack": {func(l *Ledger) { l.Read(l.ID(1), l.Body(1)); l.Read(l.ID(3), l.Body(3)); l.Ack(3, 1) }, ""},
		"lost":            {func(*Ledger) {}, "1 acknowledged messages were not read back"},
		"repeat for lost": {func(l *Ledger) { l.Read(l.ID(2), l.Body(2)) }, "not read back"},
		"unacked in lieu": {func(l *Ledger) { l.Read(l.ID(3), l.Body(3)) }, "not read back"},
		"another's body":  {func(l *Ledger) { l.Read(l.ID(1), l.Body(2)) }, "changed body"},
		"cut short":       {func(l *Ledger) { l.Read(l.ID(1), l.Body(1)[:BodyBytes-1]) }, "changed body"},
		"flipped, then sound": {func(l *Ledger) {
			body := bytes.Clone(l.Body(1))
			body[BodyBytes-1] ^= 1
			l.Read(l.ID(1), body)
			l.Read(l.ID(1), l.Body(1))
		}, "changed body"},
		"never issued":   {func(l *Ledger) { l.Read(l.ID(4), l.Body(4)) }, "never sent"},
		"another ledger": {func(l *Ledger) { l.Read(New().ID(1), l.Body(1)) }, "never sent"},
		"no id":          {func(l *Ledger) { l.Read("", l.Body(1)) }, "never sent"},
	} {
		t.Run(name, func(t *testing.T) {
			l := New()
			l.Ack(l.Issue(4), 3)
			l.Read(l.ID(0), l.Body(0))
			l.Read(l.ID(2), l.Body(2))
			test.then(l)
			if err := l.Check(); (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestOnlyOneDeliveryIsFirst(t *testing.T) {
	l := New()
	l.Issue(300)
	for _, want := range []bool{true, false} {
		if number, first := l.Read(l.ID(299), l.Body(299)); number != 299 || first != want {
			t.Errorf("got %d, %v; want 299, %v", number, first, want)
		}
	}
}

func TestEachGroupMustReadForItself(t *testing.T) {
	l := New()
	l.Ack(l.Issue(1), 1)
	one, other := l.Copy(), l.Copy()
	one.Read(l.ID(0), l.Body(0))
	if one.Check() != nil || other.Check() == nil {
		t.Errorf("the group that read got %v, and the other %v", one.Check(), other.Check())
	}
}
