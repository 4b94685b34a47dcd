package rocketmq

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// RefuseUnread builds the error reply for a request that was rejected before being read.
// It returns nil for a method of another service. Use it as clientport.Config.Refusal.
func RefuseUnread(method string, reason error) any {
	name, ours := strings.CutPrefix(method, "/"+rmqpb.MessagingService_ServiceDesc.ServiceName+"/")
	if !ours {
		return nil
	}
	service, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(rmqpb.MessagingService_ServiceDesc.ServiceName))
	if err != nil {
		return nil
	}
	output := service.(protoreflect.ServiceDescriptor).Methods().ByName(protoreflect.Name(name)).Output()
	kind, err := protoregistry.GlobalTypes.FindMessageByName(output.FullName())
	if err != nil {
		return nil
	}
	// Every reply of the protocol has this field.
	reply, status := kind.New(), &rmqpb.Status{Code: statusCode(reason), Message: reason.Error()}
	reply.Set(output.Fields().ByName("status"), protoreflect.ValueOfMessage(status.ProtoReflect()))
	return reply.Interface()
}
