package limits

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// stated has, for each row of docs/limits.md, the figures of its limit in order. A
// figure is a number, or the name of a constant in this package or anywhere else in the program.
// Only a name that two packages use needs its package's name before it.
var stated = map[string]string{
	"Body":                                "1 BodyBytes",
	"Properties":                          "Properties PropertyBytes",
	"The sender's host and trace context": "TraceBytes",
	"The whole message, for a client with a frame limit": "SmallFrameBytes",
	"Delay":    "315360000000000000",
	"Priority": "0 HighestPriority",
	"Wait before a transaction's first check": "LongestCheckAfter",
	"Messages in a send; handles in an ack":   "ClientBatch",

	"In the admin API: handles in an ack or a cancel; ids in a redrive; lite topics in a subscribe with an offset": "Batch",

	"Properties from a classic client": "ClassicPropertyBytes",
	"Traces in `RMQ_SYS_TRACE_TOPIC`":  "TraceTopicBytes",

	"Classic sends that got no OK, remembered for their retries": "leader.UnansweredSends UnansweredTimeout",

	"In one call of an import: messages finished for groups; a key's name; a source queue's name": "ImportFinishes ImportNameBytes streamBytes",

	"Bytes in a send":      "RequestBytes CommandBytes",
	"Bytes in any request": "FrameBytes",
	"Bytes in a RocketMQ receive, or a client's settings": "StreamedBytes",
	"Nested protobuf messages":                            "RequestParts",
	"Keys, properties and other items of lists":           "RequestItems",
	"One receive, or page of a list":                      "Batch ReplyBytes",
	"The text that a list is filtered by":                 "MatchBytes",
	"Invisible time":                                      "ShortestInvisible LongestInvisible 0",
	"Long poll":                                           "LongestPoll",
	"Addresses in an access point":                        "accessAddresses",

	"Its body":                      "ScheduleBodyBytes",
	"Its name; its cron expression": "ScheduleNameBytes CronBytes",
	"Its interval":                  "ShortestInterval LongestDuration",
	"Schedules":                     "Schedules",

	"Tags":                              "FilterTags",
	"SQL":                               "SQLBytes SQLDepth SQLSearches",
	"Filters of one group on one topic": "Filters",
	"Topic":                             "TopicNameBytes",
	"Group":                             "GroupNameBytes",
	"Lite topic":                        "LiteTopicBytes",
	"Message id":                        "MessageIDBytes",
	"Namespace":                         "NamespaceBytes",
	"Message group":                     "MessageGroupBytes",
	"Client id":                         "ClientIDBytes",
	"Node":                              "longestName",
	"User; a grant's pattern":           "NameBytes patternBytes",
	"A secret that you supply":          "ShortestSecret LongestSecret",

	"`--max-attempts`; steps of `--backoff`": "Attempts BackoffSteps",
	"`--queues`":                             "1 Queues DefaultQueues",
	"`--lite-quota`":                         "LiteQuota",
	"`--order-batch`":                        "Batch",
	"`--max-hold`":                           "ShortestInvisible LongestHold",
	"Any duration":                           "LongestDuration",
	"Topics; groups":                         "Topics Groups",
	"`--broadcast-timeout`":                  "minBroadcastTimeout maxBroadcastTimeout",

	"Topic subscriptions of all groups and broadcast clients": "Cursors",

	"Broadcast clients in one group; in the cluster": "ClientsInGroup ClientsInCluster",
	"Lite topics of one parent":                      "LiteTopics",
	"Lite subscriptions":                             "LiteSubscriptions",
	"Undecided transactions":                         "Transactions",
	"Users; grants of one user":                      "Users GrantsPerUser",

	"Nodes": "MaxNodes",
	"[Shards](shards.md); nodes of a split cluster; replicas of one shard": "shardid.Limit MaxSplitNodes MostReplicas",

	"Classic consumers in one group; in the cluster":                        "ConsumersInGroup ConsumersInCluster ConsumerBytes",
	"Topics of one classic consumer":                                        "consumerTopics subscriptionBytes",
	"Producer groups; consumer groups of one classic client":                "heartbeatProducers heartbeatConsumers",
	"Consumer groups; subscriptions of all classic connections to one node": "nodeMemberships nodeSubscriptions",
	"Locked queues; queues in one lock request":                             "QueueLocks queuesInALock",

	"Connections to the client port":     "DefaultMaxConnections connectionShare",
	"Connections to the HTTP port":       "MaxHTTPConnections",
	"Open calls on one connection":       "connectionStreams",
	"A client's handshake":               "handshakeTimeout",
	"Headers of a call":                  "clientport.headerBytes",
	"Writes queued on the leader":        "unappliedBytes reserveBytes",
	"Forwarded calls open on the leader": "forwardedCalls",

	"A classic request's body; its header":                                    "RequestBytes HeaderBytes MostFields",
	"JSON in a classic request":                                               "JSONDepth RequestParts RequestItems",
	"Oneway or ordered calls, and unwritten replies, on a classic connection": "mostQueued",
	"A classic connection with no frame; that takes no bytes":                 "serve.idleTimeout serve.writeTimeout",

	"Connections that the [HTTP API](http-api.md) keeps open":             "LastingHTTPConnections",
	"The body of an HTTP send; of another request; its `Idempotency-Key`": "FrameBytes MediumBytes IdempotencyKeyBytes",

	"Unauthenticated calls to a [secured](security.md) node": "MaxUnauthenticatedCalls unauthenticatedTimeout",

	"Concurrent [backups](backup.md#back-up)": "maxBackups",
	"Wait for a backup's reader":              "defaultStall",
	"A file of messages":                      "FileBytes",

	"Open calls":         "maxCallBytes callBytes SmallBytes",
	"Large requests":     "MediumBytes maxRequestBytes",
	"Requests that wait": "clientport.streamWindow maxRequestBytes maxWaitingBytes",
	"A request's wait":   "longestWait",
	"Large replies":      "MediumBytes maxReplyBytes",
	"A receive's wait":   "memoryTimeout",
	"A slow client, while others wait for memory": "slowestRate maxLag longestTransfer",
}

var (
	tableRow = regexp.MustCompile(`(?m)^\| ([^*|][^|]*) \| (.*) \| [^|]+ \|$`)
	figure   = regexp.MustCompile(`(\d+(?:,\d{3})*)(?: (KiB|MiB|ms|s|min|h|days)\b)?`)
	unitSize = map[string]int64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "ms": 1e6, "s": 1e9, "min": 60e9, "h": 3600e9, "days": 24 * 3600e9}
)

// timeUnits stands in for every import, and has only what a bound may use.
type timeUnits struct{}

func (timeUnits) Import(path string) (*types.Package, error) {
	imported := types.NewPackage(path, filepath.Base(path))
	for name, length := range map[string]int64{"Millisecond": 1e6, "Second": 1e9, "Minute": 60e9, "Hour": 3600e9} {
		imported.Scope().Insert(types.NewConst(token.NoPos, imported, name, types.Typ[types.Int64], constant.MakeInt64(length)))
	}
	imported.MarkComplete()
	return imported, nil
}

// constantsIn reads a package's source, since many bounds are not exported.
func constantsIn(t *testing.T, folder string) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("../..", folder, "*.go"))
	set := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(set, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(path, "_test.go") {
			files = append(files, file)
		}
	}
	// Much fails to check without its imports, but not the constants.
	checked, _ := (&types.Config{Importer: timeUnits{}, IgnoreFuncBodies: true, Error: func(error) {}}).Check(folder, set, files, nil)
	values := map[string]string{}
	for _, name := range checked.Scope().Names() {
		if declared, ok := checked.Scope().Lookup(name).(*types.Const); ok && declared.Val().Kind() == constant.Int {
			values[name] = declared.Val().ExactString()
		}
	}
	return values
}

// programConstants maps each constant's name to its values, by the folder that declares it.
func programConstants(t *testing.T) map[string]map[string]string {
	t.Helper()
	all := map[string]map[string]string{}
	err := fs.WalkDir(os.DirFS("../.."), ".", func(folder string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if name := entry.Name(); folder != "." && name[0] == '.' || slices.Contains([]string{"bin", "pb", "scripts", "testdata", "tools"}, name) {
			return fs.SkipDir
		}
		for name, value := range constantsIn(t, folder) {
			for _, key := range []string{name, path.Base(folder) + "." + name} {
				if all[key] == nil {
					all[key] = map[string]string{}
				}
				all[key][folder] = value
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func figuresIn(text string) (figures []string) {
	for _, match := range figure.FindAllStringSubmatch(text, -1) {
		var number int64
		_, _ = fmt.Sscan(strings.ReplaceAll(match[1], ",", ""), &number)
		figures = append(figures, fmt.Sprint(number*unitSize[match[2]]))
	}
	return figures
}

func TestTheDocsStateEveryLimitTruly(t *testing.T) {
	page, err := os.ReadFile("../../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	// What follows are figures that were measured.
	page, _, _ = bytes.Cut(page, []byte("### Measured"))
	own, unstated := constantsIn(t, "internal/limits"), constantsIn(t, "internal/limits")
	program, rows := programConstants(t), map[string]bool{}
	for _, row := range tableRow.FindAllStringSubmatch(string(page), -1) {
		rows[row[1]] = true
		var want []string
		for name := range strings.FieldsSeq(stated[row[1]]) {
			switch values := slices.Compact(slices.Sorted(maps.Values(program[name]))); {
			case unicode.IsDigit(rune(name[0])):
				want = append(want, name)
			case own[name] != "":
				delete(unstated, name)
				want = append(want, own[name])
			case len(values) == 1:
				want = append(want, values[0])
			default:
				t.Errorf("%s: %s must name one constant, and names %v; mend the name in stated", row[1], name, program[name])
			}
		}
		if got := figuresIn(row[2]); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: the docs say %v, and the code %v", row[1], got, want)
		}
	}
	for row := range stated {
		if !rows[row] {
			t.Errorf("the docs have no row %q", row)
		}
	}
	for name := range unstated {
		t.Errorf("the docs leave out %s", name)
	}
}
