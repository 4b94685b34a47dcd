package clusterfile

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"pgregory.net/rapid"
)

func textOfFile(file *File) string { return strings.Join(slices.Collect(file.Lines()), "\n") + "\n" }

func TestEverySpellingOfAFileMeansTheSame(t *testing.T) {
	const plain = "[topics.a]\nmax-bytes = 1024\nretention = \"36h\"\n[groups.g]\ntopic = [\"a\"]\nfifo = true\n[schedules.s]\nproperty = {a = \"b=c\"}\n[end]\n"
	want, err := Read("f", []byte(plain))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"[Topics.'a']\nMAX_BYTES = 1_024 # small\nretention = '1.5 days'\n[groups.g]\ntopics = [\n'a',\n'a',\n]\nfifo = 'true'\n[schedules.s.properties]\na = 'b=c'\n[end]",
		"[groups]\ng = { topic = 'a', fifo = true }\n[topics]\na.max-bytes = '1KiB'\na.retention = 'PT36H'\n[schedules.s]\nproperty = 'a=b=c'\n[end]",
	} {
		if got, err := Read("f", []byte(text)); err != nil || textOfFile(got) != textOfFile(want) {
			t.Errorf("%q gave %v, %v", text, got.Values(), err)
		}
	}
}

func TestAMistakeIsReportedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":             "f: it describes nothing",
		"\n[topic.a]\nqueues = 1": `line 2: unknown key "topic"; the file's tables are [settings], [topics.NAME]`,
		"[topics.a]\nqueues = 1\n[topics.b]\n\nqueue = 1":         `line 5: unknown key "queue" in [topics.b]; the keys are type, `,
		"[settings]\ndedup-held = '1s'":                           `line 2: unknown key "dedup-held"`,
		"[topics]\na = {\nqueues = 1,\nbad = 1 }":                 `line 4: unknown key "bad"`,
		"[topics.a]\n[topics.b]\n[topics.a]":                      "line 3: [topics.a] is on line 1 too",
		"[topics.a]\nmax-bytes = 1\nmax_bytes = 2":                "line 3: key max-bytes is in [topics.a] twice",
		"[groups.g]\ntopic = []\ntopics = ['a']":                  "line 3: key topic is in [groups.g] twice",
		"[[topics]]\nname = 'a'":                                  "line 1: a table has one pair of brackets",
		"[topics.eu.orders]":                                      "line 1: [topics.eu] has no table \"orders\"; put a name that has a dot in quotes",
		"[topics.a]\n[topics.prod%a]":                             "line 2: ",
		"topics = ['a']":                                          `line 1: "topics" must be a table`,
		"[topics.a]\nretention = 7":                               `line 2: key retention: "7" is not a duration`,
		"[topics.a]\nretention = 7d":                              "line 2: ",
		"[topics.a]\nqueues = 1.5":                                "line 2: key queues: give one string",
		"[topics.a]\nqueues = [1]":                                "line 2: key queues: give one string",
		"[topics.a]\nqueues = 0x10":                               `line 2: key queues: "0x10" is not a whole number`,
		"[topics.a]\nqueues\u00a0= 1":                             `line 2: "queues\u00a0= 1" is not TOML`,
		"[schedules.s]\nbody = 'a'\nbody-base64 = '/w=='":         "line 3: key body-base64: give body or body-base64, not both",
		"[schedules.s]\nproperty = ['a']":                         `line 2: key property: "a" is not K=V`,
		"[schedules.s.property]\na = '1'\na = '2'":                `line 3: key property: "a" is there twice`,
		"[schedules.s]\ntag.a = '1'":                              `line 2: unknown key "tag.a"`,
		"[groups.g]\nbackoff = []":                                "line 2: key backoff: the list is empty",
		"[topics.a]\n[end]\nqueues = 2":                           `line 3: key "queues" belongs to nothing`,
		"[topics.a]\n\ntype = \"fi":                               "line 3: ",
		"[topics.a]\n\ntype =":                                    "line 3: ",
		"[topics.a]\n\xff":                                        "f: line 2: this is not UTF-8",
		"[topics.a]\n" + strings.Repeat("bad = 1\n", 23) + "\n\n": "\nand 3 more",
	} {
		if _, err := Read("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestNoPartOfAnExportPassesForTheWhole(t *testing.T) {
	whole, err := Read("f", []byte("[settings]\nmax-delay = '1d'\n[topics.end]\nqueues = 12\n[groups.g]\ntopic = ['[end]']\n[end]"))
	if err != nil {
		t.Fatal(err)
	}
	text := textOfFile(whole)
	for cut := range len(text) + 1 {
		part, err := Read("f", []byte(text[:cut]))
		if passes, complete := err == nil && part.Ended, cut >= strings.LastIndex(text, "[end]")+len("[end]"); passes != complete {
			t.Fatalf("%q: passes is %t: %v", text[:cut], passes, err)
		}
	}
}

func TestAnyTextIsWrittenAsTOMLAndReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name, parent, size := rapid.String().Draw(t, "name"), rapid.String().Draw(t, "parent"), rapid.Int64Min(0).Draw(t, "size")
		var file File
		group, topic := NewTable(Group, name), NewTable(Topic, name)
		group.Group.LiteParent, topic.Topic.MaxBytes = &parent, &size
		file.Put(group)
		file.Put(topic)
		text := []byte(textOfFile(&file))

		var standard struct{ Groups map[string]map[string]string }
		if err := toml.Unmarshal(text, &standard); err != nil || !reflect.DeepEqual(standard.Groups, map[string]map[string]string{name: {"lite-parent": parent}}) {
			t.Fatalf("the library read %s as %q, %v", text, standard, err)
		}
		read, err := Read("f", text)
		if err != nil || read.Get(Group, name).Group.GetLiteParent() != parent || read.Get(Topic, name).Topic.GetMaxBytes() != size {
			t.Fatalf("%s was read as %v, %v", text, read.Values(), err)
		}
	})
}
