package datadir

import (
	"strings"
	"testing"
)

func TestANameMayBeOnlySoLong(t *testing.T) {
	if err := CheckName(strings.Repeat("n", longestName)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := CheckName(strings.Repeat("n", longestName+1)); err == nil || !strings.Contains(err.Error(), "1 to 127") {
		t.Errorf("past the limit: %v", err)
	}
}
