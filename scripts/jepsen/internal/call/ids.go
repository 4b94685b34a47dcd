package call

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxCollisions bounds the number in a CollidingID.
const MaxCollisions = 100

// CollidingID returns the history's id for one of several messages that share an id on the wire. Numbers start
// at 1.
func CollidingID(wireID string, number int) string { return fmt.Sprintf("%s#%d", wireID, number) }

// WireID returns the id with which a message is sent.
func WireID(id string) string {
	wireID, _, _ := strings.Cut(id, "#")
	return wireID
}

// CollisionNumber returns the number in a CollidingID, or 0 for any other id.
func CollisionNumber(id string) int {
	_, digits, _ := strings.Cut(id, "#")
	number, _ := strconv.Atoi(digits)
	return number
}

var generatedID = regexp.MustCompile(`^01[0-9A-F]{32}$`)

// IsGenerated reports whether a message is sent with an id of the official clients' form.
func IsGenerated(id string) bool { return generatedID.MatchString(WireID(id)) }
