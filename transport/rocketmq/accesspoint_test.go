package rocketmq

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestALongAccessPointIsCutAndKeepsTheAddressThatWasDialled(t *testing.T) {
	addresses := append(slices.Repeat([]*rmqpb.Address{{Host: "127.0.0.1", Port: 1}}, accessAddresses), &rmqpb.Address{Host: "127.0.0.2", Port: 2})
	endpoints, err := accessPoint(&rmqpb.Endpoints{Addresses: addresses}, "127.0.0.2:2")
	check(t, err)
	if got := endpoints.Addresses; len(got) != accessAddresses || !slices.Contains(got, addresses[accessAddresses]) {
		t.Errorf("got %v", got)
	}
}

func TestJavasListOfNamesIsKept(t *testing.T) {
	requested := &rmqpb.Endpoints{Scheme: rmqpb.AddressScheme_IPv6, Addresses: []*rmqpb.Address{{Host: "a.test", Port: 1}, {Host: "b.test", Port: 1}}}
	got, err := accessPoint(requested, "a.test:1")
	check(t, err)
	expectEqual(t, got, requested)
}
