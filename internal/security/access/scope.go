package access

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Scope returns the grants that limit the caller's totals, or nil if it may know of every topic,
// group and transaction.
func (c Caller) Scope() *apipb.Scope {
	if c.SeesTopic(Everything) && c.SeesGroup(Everything) && c.May(Send().Topic(Everything)) {
		return nil
	}
	return &apipb.Scope{Grants: c.user.GetGrants()}
}

// InScope rebuilds a Caller from the result of Scope, on another node.
func InScope(scope *apipb.Scope) Caller {
	if scope == nil {
		return Caller{}
	}
	return Caller{user: &statepb.User{Grants: scope.Grants}}
}
