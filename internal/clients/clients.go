// Package clients is what Ferry knows about RocketMQ's gRPC client libraries, by
// language and version. Code elsewhere asks for a trait, and never for a language.
//
// The zero value of each trait is the answer that is safe for a library that nobody
// has read, so a row lists only what was read in its source or seen in a run.
package clients

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// Language names a library. It is one of the constants, so it is fit for a label.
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

// spellings are what the libraries call themselves, in a header or in their settings.
var spellings = map[string]Language{
	"JAVA": Java, "GO": Go, "GOLANG": Go, "PYTHON": Python, "RUST": Rust, "CPP": CPP, "PHP": PHP,
	"HTTP": Node, "NODEJS": Node, "NODE_JS": Node, "DOTNET": CSharp, "DOT_NET": CSharp,
}

// longestVersion is ample for three numbers and a pre-release.
const longestVersion = 32

// Library is one version of one language's client.
type Library struct {
	Language Language
	// Version is a semantic version without its build, or "unknown".
	Version string
	*Traits
}

// Identify takes a language and a version as a client gives them. A version that is
// missing or malformed, as in a shaded jar, counts as the oldest.
func Identify(language, version string) Library {
	library := Library{Language: Other, Version: "unknown", Traits: &Traits{}}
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
	// List is every member's IP. The client passes over dead ones, and verifies no certificate.
	List
	// PlaintextList is List without TLS. A certificate may be good for the access point alone.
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

// Reopening says what makes a producer open a Telemetry stream in place of a broken one.
// Until it has, it cannot be asked about its transactions.
type Reopening int

const (
	// ByItself needs no help, or can be given none.
	ByItself Reopening = iota
	// OnRefusedHeartbeat is on the code UNRECOGNIZED_CLIENT_TYPE.
	OnRefusedHeartbeat
	// OnNewEndpoints is on a route with endpoints that its last one lacked.
	OnNewEndpoints
	// Never means that only a new producer has a stream.
	Never
)

// Traits are the ways in which libraries differ. Those of the table are shared, and never changed.
type Traits struct {
	Route      RouteForm
	AccessList AccessList
	// CallsDeadAddresses: it spreads its calls over all the addresses of a list, up or down.
	CallsDeadAddresses bool
	// KnowsLite and KnowsPriority say that a route may list that type of message. Other
	// libraries fail on the whole route.
	KnowsLite, KnowsPriority bool
	// LowestPriorityIsNormal: it labels priority 0 NORMAL, and checks the label against the route.
	LowestPriorityIsNormal bool

	// LargeFrames: it can receive a gRPC message over gRPC's default limit of 4 MiB.
	LargeFrames bool
	// EmptyPollNotFound: it takes a bare OK for an error, and needs MESSAGE_NOT_FOUND.
	// With the Go client it is the other way round.
	EmptyPollNotFound bool

	// WholeSeconds: it drops the fractions of a second in a back-off.
	WholeSeconds bool
	// CurveInMillis: it ignores a back-off that is a list, and reads a curve's seconds as milliseconds.
	CurveInMillis bool
	// MissesFirstSettings: it may not yet be listening when the answer to its settings comes.
	MissesFirstSettings bool
	// HidesRefusedSettings: it fails to start, or hangs, with no reason, however they are refused.
	HidesRefusedSettings bool
	// HangsOnRefusedSettings: its start never returns, unless the stream ends with an error.
	HangsOnRefusedSettings bool
	// PanicsOnNewCodes: a status code that RocketMQ 5.0 lacked ends its process.
	PanicsOnNewCodes bool
	// IdlesIfAssignedEarly: its lite push consumer does not poll an assignment that comes during its start.
	IdlesIfAssignedEarly bool
	// SplitsLiteTopic: it sends each character of a lite topic's name as a name.
	SplitsLiteTopic bool

	Reopens Reopening
	// AnswersAtEachAddress: it answers a command on a stream to each address of the list, and keeps those streams.
	AnswersAtEachAddress bool
	// CallsWithin is how soon it calls again after its Telemetry stream broke.
	CallsWithin time.Duration
	// RareHeartbeat: it may be silent for 30 s while it works on messages.
	RareHeartbeat bool
	// ReusesID: a restarted process can have the id of the last.
	ReusesID bool
}

// Grace is how long a live client may take to call after its Telemetry stream broke.
func (t *Traits) Grace() time.Duration {
	if t.CallsWithin == 0 {
		return 35 * time.Second // No known library's heartbeat is rarer than every 30 s.
	}
	return t.CallsWithin + 2*time.Second
}
