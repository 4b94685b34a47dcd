package cli

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// rpcsWithoutACommand are the admin RPCs that no command calls, each with the reason.
var rpcsWithoutACommand = map[string]string{
	"ChangeInvisible": "it takes the handle of a live lease, which `ferry receive` does not print; --invisible sets the lease",
	"History":         "it is for the console's charts; the lists print the last minute's rates",
	"Heartbeat":       "it is for a consumer with a handler, and `ferry receive` acks at once",
	"AwaitChecks":     "it is for a producer that knows its transactions' outcomes; `ferry txn list` shows the undecided ones",
	"DeadLetter":      "it takes the handle of a live lease too; `ferry message skip` dead-letters a message by its id",
}

// rpcsThroughTheClient are those that commands reach by a method of the public client.
var rpcsThroughTheClient = map[string]string{
	"Send":            "(*" + clientPackage + ".Client).Send",
	"DeleteTopic":     "(" + clientPackage + ".Admin).DeleteTopic",
	"DeleteGroup":     "(" + clientPackage + ".Admin).DeleteGroup",
	"DeleteSchedule":  "(" + clientPackage + ".Admin).DeleteSchedule",
	"DeleteLiteTopic": "(" + clientPackage + ".Admin).DeleteLiteTopic",
}

// Only the packages under commands/ count. A call from shell completion or from the load generator
// does not give users a command.
func TestEveryAdminRPCHasACommand(t *testing.T) {
	families, err := filepath.Glob("commands/*")
	if err != nil {
		t.Fatal(err)
	}
	sources := &sourceImporter{t: t, files: token.NewFileSet(), packages: map[string]*types.Package{}}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	for _, family := range families {
		sources.check(modulePrefix+"internal/cli/"+family, "*.go", info)
	}
	sources.check(modulePrefix+"internal/importer", "*.go", info) // It is the body of `ferry import`.
	sources.check(modulePrefix+"internal/lookup", "*.go", info)   // It is the body of `ferry message`.
	sources.check(modulePrefix+"internal/letters", "*.go", info)  // It makes the calls of `ferry dlq redrive` and `purge`.
	sources.check(modulePrefix+"internal/overview", "*.go", info) // It is the body of `ferry overview` and the lists.
	used := map[string]bool{}
	for _, object := range info.Uses {
		if method, ok := object.(*types.Func); ok {
			used[method.FullName()] = true
		}
	}

	uncalled := map[string]bool{}
	for _, method := range apipb.Admin_ServiceDesc.Methods {
		name := method.MethodName
		uncalled[name] = !used["("+apiPackage+".AdminClient)."+name] && !used[rpcsThroughTheClient[name]]
		if uncalled[name] && rpcsWithoutACommand[name] == "" {
			t.Errorf("no command calls %s; add one under commands/, or give the reason in rpcsWithoutACommand", name)
		}
	}
	for name := range rpcsWithoutACommand {
		if !uncalled[name] {
			t.Errorf("%s has a command, or is no longer an RPC; remove it from rpcsWithoutACommand", name)
		}
	}
}

const (
	modulePrefix  = "github.com/ferrymq/ferry/"
	apiPackage    = modulePrefix + "internal/pb/apipb"
	clientPackage = modulePrefix + "client"
)

// sourceImporter type-checks just enough source to resolve the methods of the admin client. Other
// imports stay unresolved, which spares the test a build of the whole program.
type sourceImporter struct {
	t        *testing.T
	files    *token.FileSet
	packages map[string]*types.Package
}

func (s *sourceImporter) Import(path string) (*types.Package, error) {
	switch {
	case s.packages[path] != nil:
	case path == apiPackage:
		s.packages[path] = s.check(path, "*_grpc.pb.go", nil)
	case strings.HasPrefix(path, modulePrefix+"internal/cli/"), path == modulePrefix+"internal/adminclient", path == clientPackage:
		s.packages[path] = s.check(path, "*.go", nil)
	default:
		return nil, errors.New("not needed")
	}
	return s.packages[path], nil
}

// check type-checks the non-test files of a package that match pattern. It skips function bodies
// unless info is given.
func (s *sourceImporter) check(path, pattern string, info *types.Info) *types.Package {
	names, err := filepath.Glob(filepath.Join("../..", strings.TrimPrefix(path, modulePrefix), pattern))
	if err != nil {
		s.t.Fatal(err)
	}
	var files []*ast.File
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(s.files, name, nil, parser.SkipObjectResolution)
		if err != nil {
			s.t.Fatal(err)
		}
		files = append(files, file)
	}
	// The unresolved imports cause errors, which are expected.
	config := types.Config{Importer: s, IgnoreFuncBodies: info == nil, Error: func(error) {}}
	checked, _ := config.Check(path, s.files, files, info)
	return checked
}
