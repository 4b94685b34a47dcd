package serve

import "hash/maphash"

// order starts a connection's calls as their handlers ask. Only the reader uses it.
type order struct {
	// sequential is made for the first such call. It has room for all that may be queued.
	sequential chan *Call
	// queues has the end of each queue's latest PerQueue call, and barrier that of the latest AfterQueues call.
	queues  map[uint64]chan struct{}
	barrier chan struct{}
}

// queueSeed makes a key that keeps no header in memory. A collision only orders two more calls.
var queueSeed = maphash.MakeSeed()

func (o *order) start(call *Call) {
	switch call.handler.Order {
	case Concurrent:
		go call.run()
	case Sequential:
		if o.sequential == nil {
			o.sequential = make(chan *Call, mostQueued)
			go runEach(o.sequential)
		}
		o.sequential <- call
	case PerQueue:
		fields := call.Request.Fields
		key := maphash.Comparable(queueSeed, [...]string{string(call.Namespace), fields.Get("consumerGroup"), fields.Get("topic"), fields.Get("queueId")})
		o.forgetEnded()
		earlier := o.queues[key]
		call.ended = make(chan struct{})
		o.queues[key] = call.ended
		go runAfter(call, earlier)
	case AfterQueues:
		earlier := []chan struct{}{o.barrier}
		for _, ended := range o.queues {
			earlier = append(earlier, ended)
		}
		o.forgetEnded()
		call.ended = make(chan struct{})
		o.barrier = call.ended
		go runAfter(call, earlier...)
	}
}

// forgetEnded keeps the table to the calls that are open.
func (o *order) forgetEnded() {
	if o.queues == nil {
		o.queues = make(map[uint64]chan struct{})
	}
	for key, ended := range o.queues {
		select {
		case <-ended:
			delete(o.queues, key)
		default:
		}
	}
}

func (o *order) close() {
	if o.sequential != nil {
		close(o.sequential)
	}
}

func runEach(calls <-chan *Call) {
	for call := range calls {
		call.run()
	}
}

// runAfter waits without a limit of its own, as each earlier call has one.
func runAfter(call *Call, earlier ...chan struct{}) {
	for _, ended := range earlier {
		if ended != nil {
			<-ended
		}
	}
	call.run()
}
