package fsm

import (
	"github.com/ferrymq/ferry/fsm/compact"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/metrics"
)

// handlers holds the command handlers, one for each subject. They run under the state's
// lock. Each is built only from those above it here, so the calls between them run one way.
type handlers struct {
	state *state.State

	broadcast    *broadcastHandler
	catalog      *catalogHandler
	registry     *registryHandler
	split        *splitHandler
	follow       *followHandler
	claims       *claimHandler
	timers       *timerHandler
	send         *sendHandler
	imports      *importHandler
	schedules    *scheduleHandler
	transactions *transactionHandler
	lite         *liteHandler
	consume      *consumeHandler
	deadLetters  *deadLetterHandler
	pulls        *pullHandler
	roster       *rosterHandler
	expiry       *expiryHandler
	users        *userHandler
	cluster      *clusterHandler
	placement    *placementHandler
}

func newHandlers(s *state.State, picker *compact.Picker, set *metrics.Set, events *eventLogs) *handlers {
	h, messages := &handlers{state: s}, &messageWriter{state: s, picker: picker}
	h.broadcast = &broadcastHandler{state: s, metrics: set, events: events}
	h.catalog = &catalogHandler{state: s, picker: picker, broadcast: h.broadcast}
	h.registry = &registryHandler{state: s, catalog: h.catalog}
	h.split = &splitHandler{state: s, registry: h.registry}
	h.follow = &followHandler{state: s, catalog: h.catalog}
	h.claims = &claimHandler{state: s}
	h.timers = &timerHandler{state: s, metrics: set, messages: messages}
	h.send = &sendHandler{state: s, metrics: set, messages: messages, catalog: h.catalog, timers: h.timers}
	h.imports = &importHandler{state: s, messages: messages, catalog: h.catalog, send: h.send}
	h.schedules = &scheduleHandler{state: s, metrics: set, messages: messages, catalog: h.catalog, send: h.send}
	h.transactions = &transactionHandler{state: s, messages: messages}
	h.lite = &liteHandler{state: s, messages: messages, catalog: h.catalog}
	h.consume = &consumeHandler{state: s, metrics: set, events: events, catalog: h.catalog, broadcast: h.broadcast, lite: h.lite}
	h.deadLetters = &deadLetterHandler{state: s, metrics: set, messages: messages, catalog: h.catalog}
	h.pulls = &pullHandler{state: s, metrics: set, catalog: h.catalog, consume: h.consume}
	h.roster = &rosterHandler{state: s, catalog: h.catalog, pulls: h.pulls}
	h.expiry = &expiryHandler{state: s, metrics: set, events: events, messages: messages, broadcast: h.broadcast, lite: h.lite}
	h.users = &userHandler{state: s}
	h.placement = &placementHandler{state: s}
	h.cluster = &clusterHandler{state: s, catalog: h.catalog, users: h.users, placement: h.placement}
	return h
}
