package rocketmq

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestAnAccessPointMayHaveOnlySoManyAddresses(t *testing.T) {
	of := func(count int) (*rmqpb.Endpoints, error) {
		return accessPoint(&rmqpb.Endpoints{Addresses: slices.Repeat([]*rmqpb.Address{{Host: "127.0.0.1", Port: 1}}, count)}, "")
	}
	if endpoints, err := of(accessAddresses); len(endpoints.GetAddresses()) != accessAddresses {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := of(accessAddresses + 1); statusCode(err) != rmqpb.Code_ILLEGAL_ACCESS_POINT {
		t.Errorf("past the limit: %v", err)
	}
}
