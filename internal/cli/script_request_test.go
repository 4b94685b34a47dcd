package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ferrymq/ferry/internal/remoting"
)

// classicCommand is `classic CODE BODY [NAME VALUE]...`, a classic client's request that must succeed.
// Its connection stays open until the script ends. In a value, = and ; separate properties.
func classicCommand(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	code, err := strconv.Atoi(args[0])
	ts.Check(err)
	conn, err := remoting.Dial(ctx, ts.Getenv("FERRY_SERVER"), remoting.Options{})
	ts.Check(err)
	ts.Defer(func() { _ = conn.Close() })
	request := remoting.NewFrame(code, []byte(args[1]), args[2:]...)
	request.Fields.Set("properties", strings.NewReplacer("=", "\x01", ";", "\x02", `\e`, "\x1b").Replace(request.Fields.Get("properties")))
	_, err = conn.Do(ctx, request)
	ts.Check(err)
}
