package workload

import (
	"context"
	"fmt"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// setupConcurrency is the number of calls in flight during setup and cleanup.
const setupConcurrency = 64

// ownedResources names the topics and groups that a run deletes when it ends.
type ownedResources struct {
	mu             sync.Mutex
	topics, groups []string
}

func (s *ownedResources) add(list *[]string, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, name)
}

// createTopic fails if the topic exists: its messages would break the checks, and the run must not
// delete it.
func (r *runner) createTopic(ctx context.Context, name string, kind apipb.TopicType) (*apipb.Topic, error) {
	// Ignore cancellation, or the topic could be created without being recorded for cleanup.
	topic, err := r.admin.CreateTopic(context.WithoutCancel(ctx), &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{Type: &kind}})
	if err == nil {
		r.owned.add(&r.owned.topics, name)
	}
	return topic, ownNameAdvice(err)
}

func (r *runner) createGroup(ctx context.Context, name string, config *apipb.GroupConfig) error {
	_, err := r.admin.CreateGroup(context.WithoutCancel(ctx), &apipb.GroupRequest{Name: name, Config: config})
	if err == nil {
		r.owned.add(&r.owned.groups, name)
	}
	return ownNameAdvice(err)
}

func ownNameAdvice(err error) error {
	if fault.CodeOf(err) == apipb.Code_ALREADY_EXISTS {
		return fmt.Errorf("%w\nThis mode makes its own topics and groups; delete that one, or choose another --topic", err)
	}
	return err
}

func (r *runner) cleanUp(ctx context.Context) error {
	if r.Keep {
		return nil
	}
	groups := int64(len(r.owned.groups))
	return inBatches(ctx, groups+int64(len(r.owned.topics)), 1, setupConcurrency, func(ctx context.Context, n, _ int64) (err error) {
		if n < groups {
			_, err = r.admin.DeleteGroup(ctx, &apipb.Name{Name: r.owned.groups[n]})
		} else {
			_, err = r.admin.DeleteTopic(ctx, &apipb.Name{Name: r.owned.topics[n-groups]})
		}
		if err != nil {
			return fmt.Errorf("cannot delete the run's topics and groups, whose names start with %s: %w", r.Topic, err)
		}
		return nil
	})
}
