package httpapi

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type transactionsRequest struct {
	Topic string `query:"topic" doc:"Only those in this topic."`
	Match string `query:"match" doc:"Only those with this text in their topic, message id or producer, in either case."`
	Paging
}

type transactionList struct {
	Transactions []views.Undecided `json:"transactions"`
	PartlyHidden bool              `json:"partly_hidden" doc:"The user may not send to every topic that the request covers."`
	More
}

type transactionChoice struct {
	ID    string    `json:"id" doc:"The transaction's id, or its message's."`
	Topic narrowing `json:"topic,omitzero" doc:"The transaction must be in this topic. A user needs it, unless it may send to every topic."`
}

func transactionRoutes(r *router) {
	const firstStands = "The first decision stands: a repeat succeeds, and the opposite one fails."
	add(r, route{id: "list-transactions", pattern: "GET /v1/transactions", summary: "List the undecided transactions, oldest first"},
		func(c *call, in *transactionsRequest) (transactionList, error) {
			reply, err := c.admin.ListTransactions(c, &apipb.TransactionsRequest{Topic: in.Topic, Match: in.Match, Page: in.Page, Limit: in.Limit})
			return transactionList{views.Each(reply.GetTransactions(), views.NewUndecided), reply.GetPartlyHidden(), More{reply.GetNextPage()}}, err
		})
	add(r, route{id: "commit", pattern: "POST /v1/transactions/commit", summary: "Commit a transaction, so that its message is delivered", description: firstStands, traffic: true},
		endTransaction(true))
	add(r, route{id: "rollback", pattern: "POST /v1/transactions/rollback", summary: "Roll a transaction back, so that its message is never delivered", description: firstStands, traffic: true},
		endTransaction(false))
}

func endTransaction(commit bool) func(*call, *struct{ Body transactionChoice }) (views.Decision, error) {
	return func(c *call, in *struct{ Body transactionChoice }) (views.Decision, error) {
		return viewed(views.NewDecision)(c.admin.EndTransaction(c, &apipb.EndTransactionRequest{
			TransactionId: in.Body.ID, MessageId: in.Body.ID, Topic: in.Body.Topic.or(""), Commit: commit,
		}))
	}
}
