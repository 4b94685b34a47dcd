package client_test

import (
	"io"
	"os"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
)

// The examples need a broker, so they have no Output comment, and are run here.
func TestTheExamplesRun(t *testing.T) {
	t.Setenv("FERRY_SERVER", nodetest.Start(t, 1).Leader().Address)
	printed, pipe, err := os.Pipe()
	must(t, err)
	stdout := os.Stdout
	os.Stdout = pipe
	defer func() { os.Stdout = stdout }()
	Example()
	ExampleClient_SendAsync()
	ExampleClient_LiteConsumer()
	ExampleClient_Begin()
	ExampleAdmin_CreateSchedule()
	must(t, pipe.Close())
	if got, _ := io.ReadAll(printed); string(got) != "cancel order-2\n1000 clicks\nchat-42: hello\ncommitted\nmake the report\n" {
		t.Errorf("they printed:\n%s", got)
	}
}
