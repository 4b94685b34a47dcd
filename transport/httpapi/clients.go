package httpapi

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type clientsRequest struct {
	Topic string `query:"topic" doc:"Only the clients of this topic."`
	Group string `query:"group" doc:"Only the consumers in this group."`
	Role  string `query:"role" enum:"consumer,producer"`
	Match string `query:"match" doc:"Only those with this text in their id, address or user, in any case."`
	Paging
}

type clientList struct {
	Clients []views.Client `json:"clients"`
	views.ClientGaps
	More
}

func clientRoutes(r *router) {
	add(r, route{
		id: "list-clients", pattern: "GET /v1/clients", summary: "List the consumers and producers of every node and protocol",
		description: "They are in order of id, with a row for each topic that a client uses.",
	}, func(c *call, in *clientsRequest) (clientList, error) {
		reply, err := c.admin.ListClients(c, &apipb.ClientsRequest{
			Topic: in.Topic, Group: in.Group, Role: views.ClientRole(in.Role), Match: in.Match, Page: in.Page, Limit: in.Limit,
		})
		return clientList{views.Each(reply.GetClients(), views.NewClient), views.NewClientGaps(reply), More{reply.GetNextPage()}}, err
	})
}
