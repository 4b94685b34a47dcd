package server_test

import (
	"testing"

	"go.uber.org/goleak"
)

// Every test stops its nodes, so whatever still runs at the end has leaked.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
