package console

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// notInConsole is the RPCs that a browser is meant not to reach.
var notInConsole = strings.Fields(`Identify InitCluster JoinCluster RemoveNode TransferLeader VerifyCluster GetSettings SetSettings
	CreateTopic UpdateTopic DeleteTopic CreateGroup UpdateGroup DeleteGroup ResetGroup ForgetTopic LeaveGroup DryRun
	Send Receive Ack ChangeInvisible DeadLetter Heartbeat AwaitChecks SyncLite DeleteLiteTopic
	CreateUser RotateSecret ChangeGrant DeleteUser ListUsers Import DescribeImport
	CreateSchedule UpdateSchedule DeleteSchedule DescribeSchedule ListSchedules PauseSchedule TriggerSchedule`)

func TestEveryRPCIsEitherOfferedOrLeftOut(t *testing.T) {
	for _, method := range apipb.Admin_ServiceDesc.Methods {
		if _, offered := calls[method.MethodName]; offered == slices.Contains(notInConsole, method.MethodName) {
			t.Errorf("%s must be in either calls or notInConsole", method.MethodName)
		}
	}
}
