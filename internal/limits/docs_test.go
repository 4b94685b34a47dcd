package limits

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// stated has, for each row of docs/limits.md, the figures of its limit in order. A
// figure is a constant of this package, or of the folder before the dot, or itself.
var stated = map[string]string{
	"Body":                                "1 BodyBytes",
	"Properties":                          "Properties PropertyBytes",
	"The sender's host and trace context": "TraceBytes",
	"All of it, for a client with a frame limit": "SmallFrameBytes",
	"Delay":    "315360000000000000",
	"Priority": "0 HighestPriority",
	"Wait before a transaction's first check": "LongestCheckAfter",
	"Messages in a send; handles in an ack":   "ClientBatch",

	"In the admin API: handles in an ack or a cancel; ids in a redrive; lite topics in a subscribe with an offset": "Batch",

	"Bytes in a send":      "RequestBytes CommandBytes",
	"Bytes in any request": "FrameBytes",
	"Bytes in a RocketMQ receive, or a client's settings": "StreamedBytes",
	"Nested protobuf messages":                            "RequestParts",
	"Keys, properties and other items of lists":           "RequestItems",
	"One receive, or page of a list":                      "Batch ReplyBytes",
	"Invisible time":                                      "ShortestInvisible LongestInvisible 0",
	"Long poll":                                           "LongestPoll",
	"Addresses in an access point":                        "transport/rocketmq.accessAddresses",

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
	"Node":                              "internal/disk/datadir.longestName",
	"User; a grant's pattern":           "internal/security/access.NameBytes internal/security/access.patternBytes",
	"A secret that you bring":           "internal/security/access.ShortestSecret internal/security/access.LongestSecret",

	"`--max-attempts`; steps of `--backoff`": "Attempts BackoffSteps",
	"`--lite-quota`":                         "LiteQuota",
	"`--max-hold`":                           "ShortestInvisible LongestHold",
	"Any duration":                           "LongestDuration",
	"Topics; groups":                         "Topics Groups",
	"`--broadcast-timeout`":                  "internal/broker.shortestSilence internal/broker.longestSilence",

	"Pairs of a group, or a broadcast client, and a topic that it is tied to": "Cursors",

	"Clients of one broadcast group; of all": "fsm.clientsInGroup fsm.clientsInCluster",
	"Lite topics of one parent":              "LiteTopics",
	"Lite subscriptions":                     "LiteSubscriptions",
	"Undecided transactions":                 "Transactions",
	"Users; grants of one user":              "internal/security/access.Users internal/security/access.GrantsPerUser",
	"Nodes":                                  "cluster.maxMembers",

	"Connections to the client port":               "internal/server.DefaultMaxConnections internal/memory.connectionShare",
	"Connections to the HTTP port":                 "internal/server.MaxHTTPConnections",
	"Open calls on one connection":                 "transport/clientport.connectionStreams",
	"A client's handshake":                         "transport/clientport.handshakeTimeout",
	"Headers of a call":                            "transport/clientport.headerBytes",
	"Writes that wait on the leader":               "cluster.unappliedBytes cluster.reserveBytes",
	"Calls that the leader serves for other nodes": "transport/peer.forwardedCalls",

	"Calls with no sound credential, if it is [secured](security.md)": "internal/server.MaxStrangers internal/server.strangerTime",

	"[Backups](backup.md#back-up) that it streams": "cluster.maxBackups",
	"Wait for a backup's reader":                   "transport/admin.defaultStall",
	"A file of messages":                           "FileBytes",

	"Open calls":         "internal/memory.mostCallBytes internal/memory.callBytes internal/memory.SmallBytes",
	"Large requests":     "internal/memory.MediumBytes internal/memory.mostRequestBytes",
	"Requests that wait": "transport/clientport.streamWindow internal/memory.mostRequestBytes internal/memory.mostWaitingBytes",
	"A request's wait":   "internal/memory.longestWait",
	"Large replies":      "internal/memory.MediumBytes internal/memory.mostReplyBytes",
	"A receive's wait":   "internal/broker.roomPatience",
	"A slow client, while others wait for its room": "internal/memory.slowestRate internal/memory.mostLag internal/memory.longestTransfer",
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
	rows := map[string]bool{}
	for _, row := range tableRow.FindAllStringSubmatch(string(page), -1) {
		rows[row[1]] = true
		var want []string
		for name := range strings.FieldsSeq(stated[row[1]]) {
			if folder, foreign, found := strings.Cut(name, "."); found {
				name = constantsIn(t, folder)[foreign]
			} else if value := own[name]; value != "" {
				delete(unstated, name)
				name = value
			}
			want = append(want, name)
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
