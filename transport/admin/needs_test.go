package admin

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// clusterAdminOnly is the RPCs that are meant to fall to the default of needsOf.
var clusterAdminOnly = strings.Fields(`RemoveNode TransferLeader VerifyCluster SetSettings
	ListShards AddShard MoveShard RebalanceShards TransferShard
	CreateUser RotateSecret ChangeGrant DeleteUser ListUsers Import DescribeImport`)

// namedRequest names a topic and a group in each way that a request can.
type namedRequest struct{}

func (namedRequest) GetName() string  { return "name" }
func (namedRequest) GetTopic() string { return "topic" }
func (namedRequest) GetGroup() string { return "group" }

func TestEveryRPCHasAnAccessRule(t *testing.T) {
	service := apipb.Admin_ServiceDesc
	for _, method := range service.Methods {
		byDefault := slices.Equal(needsOf("/"+service.ServiceName+"/"+method.MethodName, namedRequest{}), []access.Need{access.ClusterAdmin})
		if byDefault != slices.Contains(clusterAdminOnly, method.MethodName) {
			t.Errorf("%s must have either a case in needsOf or an entry in clusterAdminOnly", method.MethodName)
		}
	}
}
