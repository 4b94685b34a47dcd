package broker

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	checkPeriod = 250 * time.Millisecond
	// orphanPeriod is the pace while no check that is due can be sent.
	orphanPeriod  = time.Second
	checksPerStep = 256
	checksAtOnce  = 8
	// unprovenChecks is how many producers that may have no checker are asked at a time.
	unprovenChecks = 3
)

// outcome is how far a check got.
type outcome int

const (
	unsent outcome = iota
	uncounted
	// tooLarge did not count either, and met a producer that cannot receive it.
	tooLarge
	counted
)

// retry paces a transaction whose last check did not count. Only the leader knows of it.
type retry struct {
	at    int64
	tries int
	// tooLarge has even the producers that can answer wait until then.
	tooLarge bool
}

// checkTransactions asks producers about the transactions that stay undecided.
func (t *tenure) checkTransactions() {
	retries := make(map[uint64]retry)
	for wait := checkPeriod; t.pause(wait, nil); {
		wait = checkPeriod
		if live, due := t.findProducers(); due && t.checkAll(live, retries) == 0 {
			wait = orphanPeriod
		} else if !due {
			clear(retries)
		}
	}
}

// checkAll sends each check that is due and has a producer, and returns how many counted.
func (t *tenure) checkAll(live producers, retries map[uint64]retry) (count int) {
	var stuck sync.Map
	// One whose check did not count stays due, so any that is not met below has ended, or has nobody to ask.
	earlier := maps.Clone(retries)
	clear(retries)
	every := t.fsm.Settings().GetTxnCheckEveryMs()
	for from := uint64(0); t.active.Err() == nil; {
		due, _ := t.fsm.DueChecks(t.cluster.Now(), from, checksPerStep, func(topic, sender string) bool {
			return len(live.byID[sender])+len(live.byTopic[topic]) > 0
		})
		if len(due) == 0 {
			break
		}
		from = due[len(due)-1].Position + 1
		now, outcomes := t.cluster.Now(), make([]outcome, len(due))
		var workers sync.WaitGroup
		for worker := range checksAtOnce {
			workers.Go(func() {
				for i := worker; i < len(due); i += checksAtOnce {
					last := earlier[due[i].Position]
					candidates := live.candidates(due[i], last.tries)
					if now < last.at {
						candidates = slices.DeleteFunc(candidates, func(p reachable) bool { return last.tooLarge || !p.counts(due[i]) })
					}
					outcomes[i] = t.check(due[i], candidates, &stuck)
				}
			})
		}
		workers.Wait()
		checked := &statepb.Checked{}
		for i, open := range due {
			switch last := earlier[open.Position]; {
			case outcomes[i] == counted:
				checked.Positions = append(checked.Positions, open.Position)
			case outcomes[i] != unsent:
				retries[open.Position] = retry{now + every, last.tries + unprovenChecks, outcomes[i] == tooLarge}
			case last.tries > 0:
				retries[open.Position] = last
			}
		}
		if len(checked.Positions) > 0 && t.decide(&statepb.Command{Kind: &statepb.Command_Checked{Checked: checked}}) != nil {
			count += len(checked.Positions)
		}
	}
	return count
}

// check tries producers until one that can answer is sent the question. One that fails
// goes into stuck, so that it costs one wait and not one for each transaction.
func (t *tenure) check(open fsm.Undecided, candidates []reachable, stuck *sync.Map) (result outcome) {
	if len(candidates) == 0 {
		return unsent
	}
	half, _ := t.fsm.ReadHalf(open.Position)
	if half == nil {
		return unsent
	}
	half.Topic = open.Topic
	id := t.transactionSigner().Transaction(open.TopicID, open.Position)
	guesses := 0
	for _, producer := range candidates {
		if _, failed := stuck.Load(producer); failed || !producer.counts(open) && guesses == unprovenChecks {
			continue
		}
		switch notice := notifyMethod(t.active, t.Broker, producer.node, &apipb.Notice{ClientId: producer.clientID, Half: half, TransactionId: id}); {
		case notice.GetTooLarge():
			result = tooLarge
		case !notice.GetSent():
			stuck.Store(producer, true)
		case producer.counts(open):
			return counted
		default:
			result, guesses = max(result, uncounted), guesses+1
		}
	}
	return result
}
