// Package clients describes RocketMQ's gRPC client libraries, by language and version.
// Other packages test for a trait, never for a language.
//
// Each trait's zero value is the safe choice for an unknown library, so the table lists
// only behaviour that was read in a library's source or seen in a run.
package clients

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// Language names a library. It is always one of the constants, so it is safe as a metric label.
type Language string

// The languages that have an official library, and one for all the rest.
const (
	Java   Language = "java"
	Go     Language = "go"
	Python Language = "python"
	Node   Language = "node"
	Rust   Language = "rust"
	CSharp Language = "csharp"
	CPP    Language = "cpp"
	PHP    Language = "php"
	Other  Language = "other"
)

// spellings maps the language names that libraries send, in a header or in Settings.
var spellings = map[string]Language{
	"JAVA": Java, "GO": Go, "GOLANG": Go, "PYTHON": Python, "RUST": Rust, "CPP": CPP, "PHP": PHP,
	"HTTP": Node, "NODEJS": Node, "NODE_JS": Node, "DOTNET": CSharp, "DOT_NET": CSharp,
}

// longestVersion is ample for three numbers and a pre-release.
const longestVersion = 32

// UnknownVersion is the version of a library that gives none, or a malformed one.
const UnknownVersion = "unknown"

// Library is one version of one language's client.
type Library struct {
	Language Language
	// Version is a semantic version without build metadata, or UnknownVersion.
	Version string
	*Traits
}

// Identify takes a language and a version as a client gives them. A version that is
// missing or malformed, as in a shaded jar, counts as the oldest.
func Identify(language, version string) Library {
	library := Library{Language: Other, Version: UnknownVersion, Traits: &Traits{}}
	if known, ok := spellings[strings.ToUpper(language)]; ok {
		library.Language = known
	}
	canonical := semver.Canonical("v" + version)
	if canonical != "" && len(canonical) <= longestVersion {
		library.Version = canonical[1:]
	}
	for _, release := range slices.Backward(table[library.Language]) {
		if semver.Compare(canonical, release.since) >= 0 {
			library.Traits = release.traits
			break
		}
	}
	return library
}

// RouteForm says which addresses a route may give a client.
type RouteForm int

const (
	// Echo is the client's own access point, which is known to work.
	Echo RouteForm = iota
	// List is every member's IP. The client skips dead addresses, and verifies no certificate.
	List
	// PlaintextList is List, but only without TLS, since a certificate may be valid for
	// the access point alone.
	PlaintextList
	// PrefixedList is a list whose first host has a gRPC scheme in front.
	PrefixedList
)

// AccessList says which lists of addresses a client can be configured with, and fail over among.
type AccessList int

// From no list at all to the most general.
const (
	OneAddress AccessList = iota
	PlaintextIPv4Only
	IPsOnly
	AnyHosts
)

// Reopening says what makes a producer reopen a broken Telemetry stream. Until then the
// producer gets no transaction checks.
type Reopening int

const (
	// ByItself means that the client needs no prompt, or cannot be prompted.
	ByItself Reopening = iota
	// OnRefusedHeartbeat reopens when a heartbeat gets UNRECOGNIZED_CLIENT_TYPE.
	OnRefusedHeartbeat
	// OnNewEndpoints reopens when a route has endpoints that the previous route lacked.
	OnNewEndpoints
	// Never means that the application must create a new producer.
	Never
)

// FIFOOrder says how a push consumer of a FIFO group works through messages of one key that
// come in one reply.
type FIFOOrder int

const (
	// OrderUnproven leaves it to the group's order-batch.
	OrderUnproven FIFOOrder = iota
	// KeepsOrder starts on a message only once the one before is acked or dead-lettered.
	KeepsOrder
	// OvertakesRetries goes on to the next message while a failed one waits for its retry.
	OvertakesRetries
)

// Traits are the ways in which libraries differ. The table's Traits are shared, and must
// not be modified.
type Traits struct {
	Route      RouteForm
	AccessList AccessList
	// CallsDeadAddresses: the client spreads calls over all addresses of a list, up or down.
	CallsDeadAddresses bool
	// KnowsLite and KnowsPriority mean that a route may list that message type. Other
	// libraries reject the whole route.
	KnowsLite, KnowsPriority bool
	// LowestPriorityIsNormal: the client labels priority 0 NORMAL, and validates the label
	// against the route.
	LowestPriorityIsNormal bool

	// LargeFrames: the client can receive a message over gRPC's default limit of 4 MiB.
	LargeFrames bool
	// EmptyPollNotFound: the client treats an empty OK as an error, and needs
	// MESSAGE_NOT_FOUND. The Go client is the opposite.
	EmptyPollNotFound bool

	FIFO FIFOOrder

	// WholeSeconds: the client truncates a back-off to whole seconds.
	WholeSeconds bool
	// CurveInMillis: the client ignores a list back-off, and reads an exponential
	// back-off's seconds as milliseconds.
	CurveInMillis bool
	// MissesFirstSettings: the client may not be listening yet when the Settings answer arrives.
	MissesFirstSettings bool
	// HidesRefusedSettings: if its Settings are refused, in any way, the client fails to
	// start or hangs without showing the reason.
	HidesRefusedSettings bool
	// HangsOnRefusedSettings: after refused Settings, start-up hangs unless the stream
	// ends with an error.
	HangsOnRefusedSettings bool
	// PanicsOnNewCodes: the client crashes on a status code that RocketMQ 5.0 lacked.
	PanicsOnNewCodes bool
	// IdlesIfAssignedEarly: the lite push consumer does not poll an assignment that
	// arrives during start-up.
	IdlesIfAssignedEarly bool
	// SplitsLiteTopic: the client sends each character of a lite topic's name as a separate name.
	SplitsLiteTopic bool

	Reopens Reopening
	// AnswersAtEachAddress: the client answers a command by opening a stream to every
	// address of the list, and keeps those streams open.
	AnswersAtEachAddress bool
	// CallsWithin is how soon the client calls again after its Telemetry stream breaks.
	CallsWithin time.Duration
	// RareHeartbeat: the client may be silent for 30 s while it processes messages.
	RareHeartbeat bool
	// ReusesID: a restarted process can have the same client id as its predecessor.
	ReusesID bool
}

// Grace is how long a live client may take to call after its Telemetry stream broke.
func (t *Traits) Grace() time.Duration {
	if t.CallsWithin == 0 {
		return 35 * time.Second // No known library's heartbeat is rarer than every 30 s.
	}
	return t.CallsWithin + 2*time.Second
}
