package members

import (
	"context"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// report is a part of what a consumer says of itself when asked, as by `mqadmin consumerStatus`.
type report struct {
	Properties struct {
		StartedMs string `json:"PROP_CONSUMER_START_TIMESTAMP"`
	} `json:"properties"`
	Subscriptions []subscriptionData `json:"subscriptionSet"`
}

// askForReport returns an empty report if the client gives none. The group is as the client names it.
func askForReport(ctx context.Context, conn *serve.Conn, group, clientID string) (answer report) {
	reply, err := conn.Call(ctx, remoting.NewFrame(remoting.GetRunningInfo, nil, "consumerGroup", group, "clientId", clientID, "jstackEnable", "false"))
	if err != nil || reply.Code != remoting.Success || remoting.UnmarshalRequest(reply.Body, &answer) != nil {
		return report{}
	}
	return answer
}
