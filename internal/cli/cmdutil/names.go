package cmdutil

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// pageFrom returns a page that starts just before prefix. It relies on names having no byte above
// 0x7f.
func pageFrom(prefix string) *apipb.Page {
	last := len(prefix) - 1
	if last < 0 || prefix[last] == 0 || prefix[last] > 0x7f {
		return &apipb.Page{}
	}
	return &apipb.Page{After: prefix[:last] + string(rune(prefix[last]-1)) + "\x7f"}
}

// TopicNames is a NameSource of topics.
func TopicNames(ctx context.Context, cluster *adminclient.Client, prefix string) (names []string) {
	page, _ := cluster.ListTopics(ctx, pageFrom(prefix))
	for _, topic := range page.GetTopics() {
		names = append(names, topic.Name)
	}
	return names
}

// GroupNames is a NameSource of consumer groups.
func GroupNames(ctx context.Context, cluster *adminclient.Client, prefix string) (names []string) {
	page, _ := cluster.ListGroups(ctx, pageFrom(prefix))
	for _, group := range page.GetGroups() {
		names = append(names, group.Name)
	}
	return names
}

// UserNames is a NameSource of users.
func UserNames(ctx context.Context, cluster *adminclient.Client, prefix string) (names []string) {
	page, _ := cluster.ListUsers(ctx, pageFrom(prefix))
	for _, user := range page.GetUsers() {
		names = append(names, user.Name)
	}
	return names
}

// LiteNames returns a NameSource of a topic's lite topics. It offers the first page only, since
// that list cannot start at a name.
func LiteNames(topic string) NameSource {
	return func(ctx context.Context, cluster *adminclient.Client, _ string) (names []string) {
		page, _ := cluster.ListLiteTopics(ctx, &apipb.LiteTopicsRequest{Topic: topic})
		for _, lite := range page.GetLiteTopics() {
			names = append(names, lite.Name)
		}
		return slices.Compact(names)
	}
}

// TimerHandles returns a NameSource of a topic's pending timers.
func TimerHandles(topic string) NameSource {
	return func(ctx context.Context, cluster *adminclient.Client, _ string) (handles []string) {
		page, _ := cluster.ListTimers(ctx, &apipb.TimersRequest{Topic: topic})
		for _, timer := range page.GetTimers() {
			handles = append(handles, timer.Handle+"\tdue "+units.FormatTime(timer.DueMs))
		}
		return handles
	}
}

// DeadLetterIDs returns a NameSource of a group's dead letters.
func DeadLetterIDs(group string) NameSource {
	return func(ctx context.Context, cluster *adminclient.Client, _ string) (ids []string) {
		page, _ := cluster.ListDeadLetters(ctx, &apipb.DeadLettersRequest{Group: group})
		for _, letter := range page.GetDeliveries() {
			ids = append(ids, letter.GetMessage().GetId())
		}
		return ids
	}
}

// TransactionIDs is a NameSource of undecided transactions.
func TransactionIDs(ctx context.Context, cluster *adminclient.Client, _ string) (ids []string) {
	page, _ := cluster.ListTransactions(ctx, &apipb.TransactionsRequest{})
	for _, txn := range page.GetTransactions() {
		ids = append(ids, txn.TransactionId)
	}
	return ids
}

// NodeNames is a NameSource of the cluster's members.
func NodeNames(ctx context.Context, cluster *adminclient.Client, _ string) (names []string) {
	status, _ := cluster.ClusterStatus(ctx, &apipb.Empty{})
	for _, node := range status.GetNodes() {
		names = append(names, node.GetMember().GetName())
	}
	return names
}
