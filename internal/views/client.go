package views

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Client is one client's use of one topic, as a consumer or as a producer.
type Client struct {
	ClientID string `json:"client_id"`
	Kind     string `json:"kind" enum:"producer,push,simple,pull"`
	Group    string `json:"group" doc:"Empty for a producer."`
	Topic    string `json:"topic"`
	Protocol string `json:"protocol" enum:"grpc,remoting,ferry,http"`
	Language string `json:"language" doc:"Over HTTP, the first product in the User-Agent header."`
	Version  string `json:"version" doc:"Empty if the client does not tell."`
	User     string `json:"user"`
	Address  string `json:"address"`
	Node     string `json:"node" doc:"The node that it last called."`
	// FilterType and Filter are empty for a producer.
	FilterType  string  `json:"filter_type" doc:"tag or sql, or empty for a producer."`
	Filter      string  `json:"filter"`
	SilentMs    int64   `json:"silent_ms" doc:"The time since its last sign of life, or 0 while it has a call open."`
	Held        *uint64 `json:"held" doc:"The messages that it has not answered for. Null for a producer, and if there is no leader."`
	HeldAtLeast bool    `json:"held_at_least" doc:"It may hold more than that."`
}

// ClientGaps says what a list of clients may lack.
type ClientGaps struct {
	UnansweredNodes []string `json:"unanswered_nodes" doc:"The nodes that did not answer. Clients that call only them are missing."`
	FullNodes       []string `json:"full_nodes" doc:"The nodes that have more clients than they keep track of."`
	PartlyHidden    bool     `json:"partly_hidden" doc:"The user's grants do not cover all that the request asks for."`
}

// NewClient converts from the admin API.
func NewClient(client *apipb.Client) Client {
	view := Client{
		ClientID: client.ClientId, Kind: EnumName(client.Kind, "CLIENT_KIND_"), Group: client.Group, Topic: client.Topic,
		Protocol: EnumName(client.Protocol, "CLIENT_PROTOCOL_"), Language: client.Language, Version: client.Version,
		User: client.User, Address: client.Address, Node: client.Node, SilentMs: client.SilentMs, HeldAtLeast: client.Held.GetAtLeast(),
	}
	if client.Sql != "" {
		view.FilterType, view.Filter = "sql", client.Sql
	} else if client.Group != "" {
		view.FilterType, view.Filter = "tag", cmp.Or(client.Tags, "*")
	}
	if client.Held != nil {
		view.Held = &client.Held.Count
	}
	return view
}

// NewClientGaps converts from the admin API.
func NewClientGaps(list *apipb.ClientList) ClientGaps {
	return ClientGaps{OrEmpty(list.GetUnansweredNodes()), OrEmpty(list.GetFullNodes()), list.GetPartlyHidden()}
}

// ClientRole reads consumer or producer. Any other word means both.
func ClientRole(word string) apipb.ClientRole {
	return apipb.ClientRole(apipb.ClientRole_value["CLIENT_ROLE_"+strings.ToUpper(word)])
}

// ClientHeader heads the Cells of a Client.
var ClientHeader = []string{"CLIENT", "KIND", "GROUP", "TOPIC", "HELD", "LAST SEEN", "PROTOCOL", "LIBRARY", "ADDRESS", "NODE", "USER", "FILTER"}

// Cells returns its row in a table.
func (c Client) Cells() []any {
	held, seen := "", "now"
	switch {
	case c.Held == nil && c.Group != "":
		held = "unknown"
	case c.HeldAtLeast:
		held = fmt.Sprintf("%d or more", *c.Held)
	case c.Held != nil:
		held = fmt.Sprint(*c.Held)
	}
	if c.SilentMs >= 1000 {
		seen = units.FormatAge(c.SilentMs) + " ago"
	}
	return []any{c.ClientID, c.Kind, c.Group, c.Topic, held, seen, c.Protocol, strings.TrimSpace(c.Language + " " + c.Version), c.Address, c.Node, c.User, c.Filter}
}
