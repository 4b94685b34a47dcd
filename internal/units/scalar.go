package units

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
)

// ParseBool reads true or false.
func ParseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s is neither true nor false", fault.Quote(text))
	}
	return value, nil
}

// ParseNumber reads a whole number within inclusive bounds.
func ParseNumber[N int | int32 | int64 | uint32](text string, atLeast, atMost N) (N, error) {
	value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || value < int64(atLeast) || value > int64(atMost) {
		return 0, fmt.Errorf("%s is not a whole number from %d to %d", fault.Quote(text), atLeast, atMost)
	}
	return N(value), nil
}

// ParseChoice reads one of some lower-case words, in any case.
func ParseChoice(text string, choices ...string) (string, error) {
	if choice := strings.ToLower(text); slices.Contains(choices, choice) {
		return choice, nil
	}
	return "", fmt.Errorf("%s is not one of: %s", fault.Quote(text), strings.Join(choices, ", "))
}
