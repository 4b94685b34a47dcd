package filter

import "strings"

// Containing returns a test of whether a name contains some text, in either case. Spaces around the
// text are ignored, since no name has any.
func Containing(text string) func(name string) bool {
	text = strings.ToLower(strings.TrimSpace(text))
	return func(name string) bool { return text == "" || strings.Contains(strings.ToLower(name), text) }
}
