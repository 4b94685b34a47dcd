package msgfile

import (
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

func readAll(text string, options Options) (entries []Entry, _ error) {
	file, err := Read(strings.NewReader(text), options)
	if err != nil {
		return nil, err
	}
	for entry, err := range file.Entries() {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func expect(t *testing.T, options Options, file string, want ...*apipb.Message) {
	t.Helper()
	entries, err := readAll(file, options)
	if err != nil || len(entries) != len(want) {
		t.Errorf("%q gave %d messages and %v", file, len(entries), err)
		return
	}
	for i, entry := range entries {
		if !proto.Equal(entry.Message, want[i]) {
			t.Errorf("%q, message %d:\n got %v\nwant %v", file, i, entry.Message, want[i])
		}
	}
}

// saveFormats are the encodings and line endings in which editors save text.
var saveFormats = map[string]func(string) string{
	"as it is":     func(text string) string { return text },
	"BOM":          func(text string) string { return "\uFEFF" + text },
	"no last LF":   func(text string) string { return strings.TrimSuffix(text, "\n") },
	"CRLF":         func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
	"CR":           func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
	"mixed ends":   func(text string) string { return strings.Replace(text, "\n", "\r\n", 1) },
	"blank lines":  func(text string) string { return "\n" + strings.ReplaceAll(text, "\n", "\n \n\n") },
	"UTF-16":       inUTF16(unicode.LittleEndian),
	"UTF-16 (big)": inUTF16(unicode.BigEndian),
}

func inUTF16(order unicode.Endianness) func(string) string {
	return func(text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		return encoded
	}
}

func TestEveryFormGivesTheSameMessages(t *testing.T) {
	const (
		first  = `{"body":"a, b; ç","tag":"t","key":"k","delay":"1d","message_group":"g"}`
		second = `{"body":"two","at":"1970-01-01T00:00:01Z","lite_topic":"l","priority":3,"tag":null}`
		lines  = first + "\n" + second + "\n"
		sheet  = "body,tag,key,delay,at,message_group,lite_topic,priority\n" +
			"\"a, b; ç\",t,k,1d,,g,,\n" +
			"two,,,,1970-01-01T00:00:01Z,,l,3\n"
	)
	edited := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	separated := func(by string) string { return edited(sheet, "a, b", "a, b", ",", by) }
	for form, clean := range map[string]string{
		"JSON Lines":             lines,
		"keys in any case":       edited(lines, "body", "Body", "message_group", "messageGroup", "lite_topic", "LITE-TOPIC"),
		"numbers as text":        edited(lines, ":3", `:" 3 "`),
		"comments":               "// exported\n# today\n" + first + "\n# next\n" + second + "\n",
		"commas after objects":   edited(lines, "\n", ",\n"),
		"an array":               "[" + first + "," + second + "]\n",
		"an indented array":      "[\n  " + edited(first+",\n  "+second, `,"`, ",\n    \"") + "\n]\n",
		"joined files with BOMs": first + "\n\uFEFF" + second + "\n",

		"CSV":                   sheet,
		"semicolons":            separated(";"),
		"tabs":                  separated("\t"),
		"a space after commas":  separated(", "),
		"spaces around values":  edited(sheet, ",t,k,", ", t ,\u00a0k ,", "3\n", " 3 \n"),
		"a header in any case":  edited(sheet, "body", "BODY", "message_group", "Message Group", "tag", " Tag ", "lite_topic", "LiteTopic"),
		"a quoted header":       edited(sheet, "body,tag", `"body","tag"`),
		"empty rows":            edited(sheet, "two", ",,,,,,,\ntwo") + ",,,,,,,\n",
		"an empty last column":  edited(sheet, "\n", ",\n"),
		"a comma after headers": edited(sheet, "priority", "priority,"),
		"a title":               "Reminders\n" + sheet,
		"a sheet's title":       "\"Reminders, \"\"new\"\"\",,,,,,,\n,,,,,,,\n" + sheet,
		"a title with a quote":  "[draft] 5\" disks, all; at cost\n\n" + separated(";"),
		"details of an export":  "# Exported: 2030-01-31\nTag,all\n" + sheet,
		"a line for Excel":      "sep=;\n" + separated(";"),
		"names of groups":       "Content,,,Time,,Order,,Rank\n" + sheet,
		"other spellings":       edited(sheet, "1d", "24 hours", "1970-01-01T00:00:01Z", "1 Jan 1970 1:00:01 AM +01:00", ",3", ",3.0"),
	} {
		for format, save := range saveFormats {
			t.Run(form+"/"+format, func(t *testing.T) {
				expect(t, Options{}, save(clean),
					&apipb.Message{Body: []byte("a, b; ç"), Tag: "t", Keys: []string{"k"}, DelayMs: new(int64(86_400_000)), MessageGroup: "g"},
					&apipb.Message{Body: []byte("two"), DueMs: new(int64(1000)), LiteTopic: "l", Priority: new(int32(3))})
			})
		}
	}
}

func TestValuesKeepTheirText(t *testing.T) {
	expect(t, Options{}, `{"body":{"n": 1.50},"key":12345678901234567890}`,
		&apipb.Message{Body: []byte(`{"n": 1.50}`), Keys: []string{"12345678901234567890"}})
	expect(t, Options{}, `{"id":"m1","body_base64":"AP8=","keys":["a","b"],"properties":{"k":"v"}}`,
		&apipb.Message{Id: "m1", Body: []byte{0, 0xff}, Keys: []string{"a", "b"}, Properties: map[string]string{"k": "v"}})
	expect(t, Options{}, "body\n\" say \"\"hi\"\"\nagain \"\n007\n# 1\nbody\n total\nx",
		&apipb.Message{Body: []byte(" say \"hi\"\nagain ")}, &apipb.Message{Body: []byte("007")}, &apipb.Message{Body: []byte("# 1")},
		&apipb.Message{Body: []byte("body")}, &apipb.Message{Body: []byte(" total")}, &apipb.Message{Body: []byte("x")})
	expect(t, Options{}, "body,priority\n1.5E+10,3.00E+00\ntotal 42,\n",
		&apipb.Message{Body: []byte("1.5E+10"), Priority: new(int32(3))}, &apipb.Message{Body: []byte("total 42")})
	expect(t, Options{}, "key, body\r\n\r\n k,   é\r\n\"k\n\", \tb\nk, \" c, d\"\n",
		&apipb.Message{Body: []byte("   é"), Keys: []string{"k"}}, &apipb.Message{Body: []byte(" \tb"), Keys: []string{"k"}},
		&apipb.Message{Body: []byte(" c, d"), Keys: []string{"k"}})
	expect(t, Options{}, "body, key\n  a, k\n", &apipb.Message{Body: []byte("  a"), Keys: []string{"k"}})
	expect(t, Options{}, `{"body":"\ud83d\ude00"}`, &apipb.Message{Body: []byte("😀")})
	expect(t, Options{}, "body;tag\n1,5 kg;a,b\n", &apipb.Message{Body: []byte("1,5 kg"), Tag: "a,b"})
}

func TestLocaleAndIgnoreOptions(t *testing.T) {
	options := Options{Locale: units.Locale{Zone: time.FixedZone("", 3600)}, Ignore: []string{"my notes", "Tag"}}
	for _, file := range []string{
		"My Notes,body,at,tag\n#N/A,a,1970-01-01 01:00:01,t\n",
		`{"my_notes":{"any":[1]},"body":"a","at":"1970-01-01T00:00:01Z","tag":"t"}`,
	} {
		expect(t, options, file, &apipb.Message{Body: []byte("a"), DueMs: new(int64(1000))})
	}
}

func TestABadFileNamesTheLineAndTheCause(t *testing.T) {
	const good = `{"body":"ok"}` + "\n"
	for file, want := range map[string]string{
		"":                              "no messages",
		"body\n":                        "no messages",
		"[]":                            "no messages",
		"[\n" + good:                    "line 1: this array has no closing ]",
		"[\n" + good + "[" + good:       "line 3: this is not an object",
		good + "\n" + `{"body":"a"`:     "line 3: this object has no closing }",
		good + `{"body":"a"` + "\n{}":   "line 2: this object is not valid JSON",
		good + `{"body":"a",}`:          "line 2: this object is not valid JSON",
		good + `{'body':'a'}`:           "line 2: this object is not valid JSON",
		good + `{"body":"a"} x`:         "line 2: this is not an object",
		good + `"text"`:                 "line 2: this is not an object",
		`"body":"cut"}` + "\n" + good:   "line 1: this is neither a header",
		"{\n\"body\":\n\"a\"}\n{}":      "line 4: the body is missing",
		good + `{"dealy":"1s"}`:         `line 2: unknown field "dealy"`,
		`{"body":"a","":"b"}`:           "a key is blank",
		`{"body":"a","Body":"b"}`:       "body is there twice",
		`{"body":"a","delay":30}`:       `line 1: delay: "30" is not a duration, since it has no unit`,
		`{"body":"a","at":1896080400}`:  "line 1: at: the time \"1896080400\" is a bare number",
		`{"body":"a","tag":["t"]}`:      "tag: give a single value",
		`{"body":"a","keys":"k"}`:       "not a list of strings",
		`{"body":"a","priority":1.5}`:   "not a whole number",
		`{"body":"a","priority":"NaN"}`: "not a whole number",
		`{"body":"a","priority":1e99}`:  "not a whole number",
		`{"body_base64":"*"}`:           "not base64",
		`{"body":"a","properties":[1]}`: "not an object of strings",

		good + `{"body":"a\ud800"}`:                                          "line 2: body: ",
		`{"body":"a","keys":["\udc00"]}`:                                     "line 1: keys: ",
		good + `{"body":"a","properties":{"k":"1","k":"2"}}`:                 `line 2: properties: `,
		"body;properties\na;\"{\"\"k\"\":\"\"1\"\",\"\"k\"\":\"\"2\"\"}\"\n": `duplicate object member name "k"`,

		`{"body":"a","body_base64":"YQ=="}`:       "not both",
		"body,delay,at\na,1s,2030-01-01T00:00Z\n": "line 2: give delay or at",
		"Title\n\nbody,at\na,2030-01-01 09:00\n":  "line 4: at: the time \"2030-01-01 09:00\" has no zone",
		"body;at\na;01/02/2026 09:00Z\n":          "line 2: at: the time \"01/02/2026 09:00Z\" could be 1 February or 2 January",
		"\nhello\nworld\n":                        "line 2: this is neither a header",
		"tag,key\nt,k\n":                          "line 1: the header has no body column",
		"body,Sent on\na,b\n":                     `add --ignore "Sent on"`,
		"body,tag\n\"a\nb\",t\nx,y,z\n":           "line 4: the row has 3 cells, but the header on line 1 has 2",
		"body,tag\nhello, world,\n":               "line 2: the row has 3 cells",
		"body,tag\nonly\n":                        "line 2: the row has 1 cells",
		",body\n0,a\n":                            "line 2: \"0\" is in column 1, which has no name",
		"Title\nbody\nok\n\"never closed\nmore\n": "line 4: ",
		"a,t\nbody,tag\nc,t\n":                    "line 1: this could be a title or a message",
		"body,tag\na,t\nTag,Body\nt,b\n":          "line 3: this is the header again",
		"body,key\na,1\nTotal,1\n\n":              "line 3: this last row looks like a footer",
		"```csv\nbody\na\n```\n":                  "line 4: this last row looks like a footer",
		"body,key\n----,---\na,k\n":               "line 2: this row only underlines the header",
		"| body | key |\n|---|---|\n| a | k |\n":  "line 1: this is neither a header",
		"body,key\na,#N/A\n":                      `line 2: key: "#N/A" is a spreadsheet's error`,
		"body;key\na;1,23457E+15\n":               "line 2: key: \"1,23457E+15\" is a long number",

		strings.Repeat("title\n", maxTitleLines+1) + "body\na\n":                     "line 1: this is neither a header",
		`{"body":"a","keys":[` + strings.Repeat(`"",`, limits.BodyBytes/40) + `""]}`: "move some into the body",
	} {
		for _, format := range []string{"as it is", "CRLF", "UTF-16"} {
			if _, err := readAll(saveFormats[format](file), Options{}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.80q, saved %s, gave %v; want %q", file, format, err, want)
			}
		}
	}
}

// spaces is a reader of a given number of spaces.
type spaces struct{ left int }

func (s *spaces) Read(into []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	count := min(len(into), s.left)
	for i := range count {
		into[i] = ' '
	}
	s.left -= count
	return count, nil
}

func TestFileSizeLimit(t *testing.T) {
	const limit = 1 << 20
	if _, err := readUpTo(&spaces{limit}, limit); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	endless := &spaces{100 * limit}
	if _, err := readUpTo(endless, limit); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") || endless.left != 99*limit-1 {
		t.Errorf("past the limit it left %d bytes, and gave %v", endless.left, err)
	}
}

func TestRandomInputGivesMessagesOrAnError(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"{", "}", "[", "]", `"`, ":", ",", ";", "\t", "#", "\n", "\r", " ", "body", "body,tag\n", "tag, body\n", `"body"`, `{"body":`, "delay", "1", "null", "\\",
	})
	rapid.Check(t, func(t *rapid.T) {
		entries, err := readAll(strings.Join(rapid.SliceOf(pieces).Draw(t, "file"), ""), Options{})
		if (err == nil) == (len(entries) == 0) {
			t.Fatalf("%d messages and %v", len(entries), err)
		}
	})
}
