package views

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// LiteTopic is a lite topic, as one bound group sees it.
type LiteTopic struct {
	Name        string `json:"name"`
	Group       string `json:"group"`
	Owner       string `json:"owner"`
	Backlog     uint64 `json:"backlog"`
	Subscribers uint64 `json:"subscribers"`
	Messages    uint64 `json:"messages"`
	FirstOffset uint64 `json:"first_offset"`
	NextOffset  uint64 `json:"next_offset"`
}

// NewLiteTopic converts from the admin API.
func NewLiteTopic(lite *apipb.LiteTopic) LiteTopic {
	return LiteTopic{
		Name: lite.Name, Group: lite.Group, Owner: lite.Owner, Backlog: lite.Backlog, Subscribers: lite.Subscribers,
		Messages: lite.NextOffset - lite.FirstOffset, FirstOffset: lite.FirstOffset, NextOffset: lite.NextOffset,
	}
}

// Cells returns its row in a table.
func (l LiteTopic) Cells() []any {
	return []any{l.Name, l.Group, l.Owner, l.Backlog, l.Subscribers, l.Messages}
}
