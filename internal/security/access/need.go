package access

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Need is the permission that a call requires. Any user meets the zero Need.
type Need struct {
	// right is unspecified if any will do.
	right        apipb.Right
	topic, group string
	certificate  bool
}

// The needs that name no topic or group.
var (
	AnyUser      = Need{}
	ClusterAdmin = Need{right: apipb.Right_RIGHT_ADMIN, topic: Everything, group: Everything}
	Monitor      = Need{right: apipb.Right_RIGHT_MONITOR, topic: Everything, group: Everything}
	Certificate  = Need{certificate: true}
)

// Send requires the send right. Scope it with Topic.
func Send() Need { return Need{right: apipb.Right_RIGHT_SEND} }

// Consume requires the consume right. Scope it with Topic and Group.
func Consume() Need { return Need{right: apipb.Right_RIGHT_CONSUME} }

// Admin requires the admin right. Scope it with Topic and Group.
func Admin() Need { return Need{right: apipb.Right_RIGHT_ADMIN} }

// Any requires any right. Scope it with Topic and Group.
func Any() Need { return Need{} }

// Topic scopes the need to a topic. An empty name means Everything, so omitting a name
// never widens access.
func (n Need) Topic(name string) Need {
	n.topic = cmp.Or(name, Everything)
	return n
}

// Group scopes the need to a group. A single grant must cover both the group and the topic.
func (n Need) Group(name string) Need {
	n.group = cmp.Or(name, Everything)
	return n
}

func (n Need) metBy(grant *apipb.Grant) bool {
	if grant.Right == apipb.Right_RIGHT_MONITOR {
		return n == Monitor
	}
	return (n.right == apipb.Right_RIGHT_UNSPECIFIED || grant.Right == n.right || grant.Right == apipb.Right_RIGHT_ADMIN) &&
		(n.topic == "" || coversTopic(grant, n.topic)) && (n.group == "" || matches(grant.Groups, n.group))
}

// coversTopic reports whether a grant covers a topic. An admin grant on a group also
// covers that group's dead-letter topic.
func coversTopic(grant *apipb.Grant, topic string) bool {
	group, deadLetters := strings.CutPrefix(topic, limits.DeadLetterPrefix)
	return matches(grant.Topics, topic) || deadLetters && grant.Right == apipb.Right_RIGHT_ADMIN && matches(grant.Groups, group)
}

func (n Need) refusal(user string) error {
	if n.certificate {
		return fault.New(apipb.Code_FORBIDDEN, "this takes a certificate of the cluster, and not a user's key; pass --tls-cert and --tls-key")
	}
	var over []string
	for _, part := range [][2]string{{"topic", n.topic}, {"group", n.group}} {
		if kind, name := part[0], part[1]; name == Everything {
			over = append(over, "every "+kind)
		} else if name != "" {
			over = append(over, kind+" "+fault.Quote(name))
		}
	}
	lacks := "no grant"
	if n.right != apipb.Right_RIGHT_UNSPECIFIED {
		lacks = fmt.Sprintf("no %s grant", Word(n.right))
	}
	if over != nil {
		lacks += " on " + strings.Join(over, " with ")
	}
	return fault.New(apipb.Code_FORBIDDEN, "user %q has %s; an administrator can give one with `ferry user grant`", user, lacks)
}
