package parity

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// server is Ferry or RocketMQ.
type server struct {
	isFerry bool
	address string
	// A topic's type is one of RocketMQ's names, and a group's lite parent may be empty.
	createTopic func(name, kind string) error
	createGroup func(name, liteParent string) error

	names  atomic.Int64
	shared map[string]string
}

func serverUnderTest(t *testing.T) *server {
	if proxy := os.Getenv("ROCKETMQ_PROXY"); proxy != "" {
		return rocketMQAt(t, proxy, os.Getenv("ROCKETMQ_ADMIN"))
	}
	// Through a follower, so that every request and reply also crosses between nodes.
	node := nodetest.Start(t, 3).Follower()
	return &server{
		isFerry: true, address: node.Address,
		createTopic: func(name, kind string) error {
			config := &apipb.TopicConfig{Type: new(apipb.TopicType(apipb.TopicType_value["TOPIC_TYPE_"+kind]))}
			_, err := node.Admin().CreateTopic(t.Context(), &apipb.TopicRequest{Name: name, Config: config})
			return err
		},
		createGroup: func(name, liteParent string) error {
			_, err := node.Admin().CreateGroup(t.Context(), &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{LiteParent: &liteParent}})
			return err
		},
	}
}

func rocketMQAt(t *testing.T, proxy, admin string) *server {
	put := func(resource, body string) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, admin+strings.ReplaceAll(resource, "%", "%25"), strings.NewReader(body))
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		if why, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			err = fmt.Errorf("create %s: %s", resource, why)
		}
		return errors.Join(err, response.Body.Close())
	}
	return &server{
		address:     proxy,
		shared:      map[string]string{},
		createTopic: func(name, kind string) error { return put("/topics/"+name+"?type="+kind, "") },
		createGroup: func(name, liteParent string) error {
			if liteParent == "" {
				return put("/groups/"+name, "{}")
			}
			return put("/groups/"+name, fmt.Sprintf(`{"consumeMessageOrderly": true, "attributes": {"+lite.bind.topic": %q}}`, liteParent))
		},
	}
}

func (s *server) newName() string { return fmt.Sprintf("case-%d-%d", os.Getpid(), s.names.Add(1)) }

// share makes one topic for each purpose on RocketMQ, which is slow to make them. On Ferry
// each case has its own, and reads back what it sent.
func (s *server) share(purpose string, create func() string) string {
	if s.isFerry {
		return create()
	}
	if s.shared[purpose] == "" {
		s.shared[purpose] = create()
	}
	return s.shared[purpose]
}
