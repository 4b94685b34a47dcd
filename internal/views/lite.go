package views

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Hidden stands in a table for a value that the user's grants hide.
const Hidden = "hidden"

// LiteTopic is a lite topic, as one bound group sees it.
type LiteTopic struct {
	Name          string `json:"name"`
	Group         string `json:"group"`
	GroupHidden   bool   `json:"group_hidden" doc:"The row stands for the bound groups that the user's grants hide. Subscribers is then 0."`
	Owner         string `json:"owner"`
	Backlog       uint64 `json:"backlog" doc:"With no bound group, the greatest among the groups that read the topic."`
	BacklogHidden bool   `json:"backlog_hidden" doc:"The user's grants hide backlog, which is then 0."`
	Subscribers   uint64 `json:"subscribers"`
	Messages      uint64 `json:"messages"`
	FirstOffset   uint64 `json:"first_offset"`
	NextOffset    uint64 `json:"next_offset"`
}

// NewLiteTopic converts from the admin API.
func NewLiteTopic(lite *apipb.LiteTopic) LiteTopic {
	return LiteTopic{
		Name: lite.Name, Group: lite.Group, GroupHidden: lite.GroupHidden, Owner: lite.Owner,
		Backlog: lite.Backlog, BacklogHidden: lite.BacklogHidden, Subscribers: lite.Subscribers,
		Messages: lite.NextOffset - lite.FirstOffset, FirstOffset: lite.FirstOffset, NextOffset: lite.NextOffset,
	}
}

// Cells returns its row in a table.
func (l LiteTopic) Cells() []any {
	switch {
	case l.GroupHidden:
		return []any{l.Name, "(hidden by your grants)", Hidden, Hidden, Hidden, l.Messages}
	case l.BacklogHidden:
		return []any{l.Name, l.Group, l.Owner, Hidden, l.Subscribers, l.Messages}
	}
	return []any{l.Name, l.Group, l.Owner, l.Backlog, l.Subscribers, l.Messages}
}
