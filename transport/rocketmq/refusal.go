package rocketmq

import "github.com/ferrymq/ferry/internal/pb/rmqpb"

// Refusal names the code in a reply that is not OK, and gives "" for any other
// reply, of any service.
func Refusal(reply any) string {
	if reply, ok := reply.(interface{ GetStatus() *rmqpb.Status }); ok {
		if status := reply.GetStatus(); status != nil && status.Code != rmqpb.Code_OK {
			return status.Code.String()
		}
	}
	return ""
}
