package access

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Viewer returns the Caller with a user's grants. A nil user sees everything.
func Viewer(user *apipb.User) Caller {
	if user == nil {
		return Caller{}
	}
	return Caller{&statepb.User{Grants: user.Grants}}
}

// SeesClient reports whether the caller may know of a group's consumers in a topic or, with no group,
// of the topic's producers.
func (c Caller) SeesClient(group, topic string) bool {
	if group == "" {
		return c.May(Send().Topic(topic))
	}
	return c.SeesGroup(group) && c.SeesTopic(topic)
}

// SeesAllClients reports whether the caller sees every client that a request could match. It follows
// from the grants alone, and so tells nothing of what they hide.
func (c Caller) SeesAllClients(request *apipb.ClientsRequest) bool {
	consumers := request.Role == apipb.ClientRole_CLIENT_ROLE_PRODUCER || c.SeesGroup(request.Group) && c.SeesTopic(request.Topic)
	producers := request.Role == apipb.ClientRole_CLIENT_ROLE_CONSUMER || request.Group != "" || c.SeesClient("", request.Topic)
	return consumers && producers
}
