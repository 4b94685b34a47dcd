package leader

import (
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	checkPeriod = 250 * time.Millisecond
	// idleCheckPeriod is the period while no due check can be sent.
	idleCheckPeriod = time.Second
	checkBatch      = 256
	checkWorkers    = 8
	// unprovenChecks is how many producers that may have no checker are asked at a time.
	unprovenChecks = 3
)

// checkOutcome is how far a check got. Only a check that reached a producer known to have a
// checker counts towards parking the transaction.
type checkOutcome int

const (
	unsent checkOutcome = iota
	uncounted
	// tooLarge is uncounted too, and says that a producer could not receive the message.
	tooLarge
	counted
)

// checkRetry paces a transaction whose last check did not count.
type checkRetry struct {
	atMs  int64
	tries int
	// tooLarge makes even the producers that have a checker wait until atMs.
	tooLarge bool
}

// transactionChecker asks producers about the transactions that stay undecided, which
// RocketMQ calls a check-back.
type transactionChecker struct {
	*term
	// retries is by the position of the half message.
	retries map[uint64]checkRetry
}

func (c *transactionChecker) run() {
	for wait := checkPeriod; c.sleep(wait, nil); {
		wait = checkPeriod
		if live, due := c.findProducers(); !due {
			c.retries = nil
		} else if c.checkDue(live) == 0 {
			wait = idleCheckPeriod
		}
	}
}

// checkDue sends each check that is due and has a producer, and returns how many counted.
func (c *transactionChecker) checkDue(live producers) (count int) {
	var failed sync.Map
	// A transaction whose check did not count stays due. So any that is not seen below has
	// ended or has no producer, and its retry is dropped.
	earlier := c.retries
	c.retries = make(map[uint64]checkRetry)
	every := c.fsm.Settings().GetTxnCheckEveryMs()
	for from := uint64(0); c.active.Err() == nil; {
		due, _ := c.fsm.Plan().DueChecks(c.shard.Now(), from, checkBatch, live.canAsk)
		if len(due) == 0 {
			break
		}
		from = due[len(due)-1].Position + 1
		now, checked := c.shard.Now(), &statepb.Checked{}
		for i, outcome := range c.checkConcurrently(due, live, earlier, now, &failed) {
			position := due[i].Position
			switch last := earlier[position]; {
			case outcome == counted:
				checked.Positions = append(checked.Positions, position)
			case outcome != unsent:
				c.retries[position] = checkRetry{now + every, last.tries + unprovenChecks, outcome == tooLarge}
			case last.tries > 0:
				c.retries[position] = last
			}
		}
		if len(checked.Positions) > 0 && c.proposeOwn(&statepb.Command{Kind: &statepb.Command_Checked{Checked: checked}}) != nil {
			count += len(checked.Positions)
		}
	}
	return count
}

func (c *transactionChecker) checkConcurrently(due []txn.Undecided, live producers, retries map[uint64]checkRetry, now int64, failed *sync.Map) []checkOutcome {
	outcomes := make([]checkOutcome, len(due))
	var workers sync.WaitGroup
	for worker := range checkWorkers {
		workers.Go(func() {
			for i := worker; i < len(due); i += checkWorkers {
				last := retries[due[i].Position]
				candidates := live.candidates(due[i], last.tries)
				if now < last.atMs {
					candidates = slices.DeleteFunc(candidates, func(p producer) bool { return last.tooLarge || !p.hasChecker(due[i]) })
				}
				outcomes[i] = c.check(due[i], candidates, failed)
			}
		})
	}
	workers.Wait()
	return outcomes
}

// check tries producers until the check is sent to one that has a checker. A producer that cannot
// be reached goes into failed, so that it costs one timeout and not one for each transaction.
func (c *transactionChecker) check(open txn.Undecided, candidates []producer, failed *sync.Map) (outcome checkOutcome) {
	if len(candidates) == 0 {
		return unsent
	}
	half, _ := c.fsm.Query().ReadHalf(open.Position)
	if half == nil {
		return unsent
	}
	half.Topic = open.Topic
	if IsGroupSender(open.Producer) {
		half.Attempt = open.Checks + 1 // A classic client is told which check this is.
	}
	id := c.signer("", "").Transaction(open.TopicID, open.Position)
	unproven := 0
	for _, candidate := range candidates {
		if _, skip := failed.Load(candidate); skip || !candidate.hasChecker(open) && unproven == unprovenChecks {
			continue
		}
		switch notice := c.nodes.Notify(c.active, candidate.node, &apipb.Notice{ClientId: candidate.clientID, Half: half, TransactionId: id}); {
		case notice.GetTooLarge():
			outcome = tooLarge
		case !notice.GetSent():
			failed.Store(candidate, true)
		case candidate.hasChecker(open):
			return counted
		default:
			outcome, unproven = max(outcome, uncounted), unproven+1
		}
	}
	return outcome
}
