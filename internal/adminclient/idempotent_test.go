package adminclient

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestEveryRPCIsMarkedIdempotentOrNot(t *testing.T) {
	for _, method := range apipb.Admin_ServiceDesc.Methods {
		if _, listed := idempotent["/"+apipb.Admin_ServiceDesc.ServiceName+"/"+method.MethodName]; !listed {
			t.Errorf("add %s to the table in idempotent.go", method.MethodName)
		}
	}
}
