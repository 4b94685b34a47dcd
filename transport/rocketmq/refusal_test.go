package rocketmq

import (
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestEveryMethodCanRefuseARequestUnread(t *testing.T) {
	service, reason := rmqpb.MessagingService_ServiceDesc, fault.New(apipb.Code_OVERLOADED, "no room")
	var names []string
	for _, method := range service.Methods {
		names = append(names, method.MethodName)
	}
	for _, stream := range service.Streams {
		names = append(names, stream.StreamName)
	}
	for _, name := range names {
		if reply := RefuseUnread("/"+service.ServiceName+"/"+name, reason); Refusal(reply) != "TOO_MANY_REQUESTS" {
			t.Errorf("%s answers %v", name, reply)
		}
	}
	if reply := RefuseUnread(apipb.Admin_Send_FullMethodName, reason); reply != nil {
		t.Errorf("another service's method answers %v", reply)
	}
}
