package rocketmq

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// RefuseUnread returns the reply with which one of the protocol's methods refuses a request
// that it has not read, or nil for a method of another service. It suits
// clientport.Config.Refusal.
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
