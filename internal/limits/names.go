package limits

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// CheckTopic refuses a name that no topic may have.
func CheckTopic(name string) error {
	if group, isDeadLetters := strings.CutPrefix(name, DeadLetterPrefix); isDeadLetters && CheckGroup(group) != nil {
		return fault.New(apipb.Code_ILLEGAL_TOPIC, "topic name %s must have a group's name after %s", fault.Quote(name), DeadLetterPrefix)
	}
	return checkWholeName(apipb.Code_ILLEGAL_TOPIC, "topic", name, TopicNameBytes)
}

// CheckOwnTopic also refuses a dead-letter topic, which only Ferry makes.
func CheckOwnTopic(name string) error {
	if strings.HasPrefix(name, DeadLetterPrefix) {
		return fault.New(apipb.Code_ILLEGAL_TOPIC, "topic name %s starts with %s, which is kept for dead letters; choose another",
			fault.Quote(name), DeadLetterPrefix)
	}
	return CheckTopic(name)
}

// CheckGroup refuses a name that no group may have.
func CheckGroup(name string) error {
	return checkWholeName(apipb.Code_ILLEGAL_GROUP, "group", name, GroupNameBytes)
}

// NamespaceBytes leaves room for a name after the namespace.
const NamespaceBytes = 64

// CheckNamespace refuses a namespace that no client may be in. Empty means none.
func CheckNamespace(name string) error {
	if name == "" {
		return nil
	}
	return checkName(apipb.Code_BAD_REQUEST, "namespace", name, NamespaceBytes, "_-|.")
}

// CheckLiteTopic refuses a name that no lite topic may have.
func CheckLiteTopic(name string) error {
	return checkName(apipb.Code_ILLEGAL_LITE_TOPIC, "lite topic", name, LiteTopicBytes, "_-")
}

// CheckClientID refuses an id that no client may have. Empty means none.
func CheckClientID(id string) error {
	if id == "" {
		return nil
	}
	return checkText(apipb.Code_BAD_REQUEST, "client id", id, ClientIDBytes)
}

// checkWholeName allows a dot only where a namespace may be, which is before a %.
func checkWholeName(code apipb.Code, kind, name string, longest int) error {
	punctuation := "%_-|"
	if strings.LastIndexByte(name, '.') < strings.LastIndexByte(name, '%') {
		punctuation = "%_-|."
	}
	return checkName(code, kind, name, longest, punctuation)
}

func checkName(code apipb.Code, kind, name string, longest int, punctuation string) error {
	if name == "" || len(name) > longest {
		return fault.New(code, "%s name %s has %d bytes; use 1 to %d", kind, fault.Quote(name), len(name), longest)
	}
	for _, r := range name {
		if (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && !strings.ContainsRune(punctuation, r) {
			return fault.New(code, "%s name %s holds %q; use only letters from a to z, digits and %s", kind, fault.Quote(name), r, punctuation)
		}
	}
	return nil
}

// checkText is for a text that must say something.
func checkText(code apipb.Code, kind, text string, longest int) error {
	switch {
	case isBlank(text):
		return fault.New(code, "%s %s is blank; give it some text", kind, fault.Quote(text))
	case len(text) > longest:
		return fault.New(code, "%s %s has %d bytes, and the limit is %d; shorten it", kind, fault.Quote(text), len(text), longest)
	}
	return checkPrintable(code, kind, text)
}

// isBlank follows RocketMQ, to which the spaces that do not break a line are text.
func isBlank(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsSpace(r) || strings.ContainsRune("\u00a0\u2007\u202f", r) })
}

// checkPrintable also keeps out bytes that are not UTF-8, which would stop a
// consumer from decoding the whole reply that holds them.
func checkPrintable(code apipb.Code, kind, text string) error {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return fault.New(code, "%s %s holds a control character or is not UTF-8; put such data in the body", kind, fault.Quote(text))
	}
	return nil
}
