package wire

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// CreateSchedule is a setup step that makes a paused schedule. It ticks by cron, if that is given, and
// either way at intervals of every.
func (c *Client) CreateSchedule(ctx context.Context, topic, name, cron string, every time.Duration) (call.Schedule, error) {
	content := ContentOf(c.pool.config.Seed, call.Message{ID: name})
	config := &apipb.ScheduleConfig{
		Topic: &topic, Body: content.Body, Tag: &content.Tag,
		Keys: &apipb.ScheduleConfig_Keys{Keys: content.Keys}, Properties: &apipb.ScheduleConfig_Properties{Properties: content.Properties},
	}
	if cron != "" {
		config.Cron = &cron
	} else {
		config.EveryMs = new(every.Milliseconds())
	}
	schedule := call.Schedule{Name: name, Sum: content.Sum(), Every: every}
	err := c.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		_, err := admin.CreateSchedule(ctx, &apipb.ScheduleRequest{Name: name, Config: config, Paused: new(true)})
		return err
	})
	if err != nil {
		return schedule, err
	}
	err = c.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		described, err := admin.DescribeSchedule(ctx, &apipb.ScheduleName{Name: name})
		if err == nil {
			schedule.First = time.UnixMilli(described.NextMs[0]).Add(-time.Duration(described.Overdue) * every)
		}
		return err
	})
	return schedule, err
}

// DeleteSchedule retries until a schedule is gone. It adds nothing to the history.
func (c *Client) DeleteSchedule(ctx context.Context, name string) error {
	return c.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		if _, err := admin.DeleteSchedule(ctx, &apipb.ScheduleName{Name: name}); faultCode(err) != apipb.Code_NOT_FOUND {
			return err
		}
		return nil
	})
}

// PauseSchedule pauses or resumes a schedule.
func (c *Client) PauseSchedule(ctx context.Context, name string, paused bool) Result {
	return c.do(ctx, "pause-schedule", call.PauseSchedule{Name: name, Paused: paused}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).PauseSchedule(ctx, &apipb.PauseScheduleRequest{Name: name, Paused: paused})
		return nil, err
	})
}

// DescribeSchedule returns zeros if the call fails.
func (c *Client) DescribeSchedule(ctx context.Context, name string) (ticks call.Ticks) {
	c.do(ctx, "describe-schedule", call.DescribeSchedule{Name: name}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		described, err := apipb.NewAdminClient(node).DescribeSchedule(ctx, &apipb.ScheduleName{Name: name})
		if err != nil {
			return nil, err
		}
		ticks = call.Ticks{Fired: int(described.Fired), Missed: int(described.Missed), Overdue: int(described.Overdue)}
		if described.LastMs != nil {
			ticks.Last = time.UnixMilli(*described.LastMs)
		}
		return ticks, nil
	})
	return ticks
}
