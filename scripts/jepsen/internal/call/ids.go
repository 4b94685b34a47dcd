package call

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MostNamesakes bounds a namesake's number.
const MostNamesakes = 100

// Namesake returns the history's id for one of several messages that are sent with
// one id. Numbers start at 1.
func Namesake(wireID string, number int) string { return fmt.Sprintf("%s#%d", wireID, number) }

// WireID returns the id with which a message is sent.
func WireID(id string) string {
	wireID, _, _ := strings.Cut(id, "#")
	return wireID
}

// NamesakeNumber returns 0 for an id that Namesake did not make.
func NamesakeNumber(id string) int {
	_, digits, _ := strings.Cut(id, "#")
	number, _ := strconv.Atoi(digits)
	return number
}

var generatedID = regexp.MustCompile(`^01[0-9A-F]{32}$`)

// IsGenerated reports whether a message is sent with an id of the official clients' form.
func IsGenerated(id string) bool { return generatedID.MatchString(WireID(id)) }
