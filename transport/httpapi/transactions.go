package httpapi

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type transactionsRequest struct {
	Topic string `query:"topic" doc:"Only those in this topic."`
	Paging
}

type transactionList struct {
	Transactions []views.Undecided `json:"transactions"`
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
			reply, err := c.admin.ListTransactions(c, &apipb.TransactionsRequest{Topic: in.Topic, Page: in.Page, Limit: in.Limit})
			return transactionList{views.Each(reply.GetTransactions(), views.NewUndecided), More{reply.GetNextPage()}}, err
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
