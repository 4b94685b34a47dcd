package disk_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A nil Reserve is legal, and shows only on a full disk. So the program must say which it
// means: every literal of a struct that has a reserve names that field, even to set it to nil.
func TestNoLiteralForgetsItsReserve(t *testing.T) {
	positions, files := parseProgram(t)
	fieldOf := map[string]string{}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			spec, _ := node.(*ast.TypeSpec)
			if spec == nil {
				continue
			}
			if structure, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range structure.Fields.List {
					if qualified(file, field.Type) == "*disk.Reserve" && len(field.Names) > 0 {
						fieldOf[qualified(file, spec.Name)] = field.Names[0].Name
					}
				}
			}
		}
	}
	if fieldOf["fsm.Config"] == "" || fieldOf["raftstore.Layout"] == "" {
		t.Fatalf("the search finds only these types: %v", fieldOf)
	}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			literal, _ := node.(*ast.CompositeLit)
			if literal == nil || literal.Type == nil {
				continue
			}
			if name := qualified(file, literal.Type); fieldOf[name] != "" && !sets(literal, fieldOf[name]) {
				t.Errorf("%s: this %s leaves out %s", positions.Position(literal.Pos()), name, fieldOf[name])
			}
		}
	}
}

// parseProgram parses the main module's files, without its tests.
func parseProgram(t *testing.T) (positions *token.FileSet, files []*ast.File) {
	positions = token.NewFileSet()
	for _, folder := range []string{"cluster", "cmd", "commitlog", "fsm", "internal", "lite", "timer", "transport"} {
		err := filepath.WalkDir(filepath.Join("../..", folder), func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.HasSuffix(name, ".pb.go") {
				return err
			}
			file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
			files = append(files, file)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return positions, files
}

// qualified spells a type with its package's name.
func qualified(file *ast.File, expression ast.Expr) string {
	switch expression := expression.(type) {
	case *ast.StarExpr:
		return "*" + qualified(file, expression.X)
	case *ast.Ident:
		return file.Name.Name + "." + expression.Name
	}
	return types.ExprString(expression)
}

// sets reports whether a literal gives a field a value. One with no keys gives all.
func sets(literal *ast.CompositeLit, field string) bool {
	return slices.ContainsFunc(literal.Elts, func(element ast.Expr) bool {
		pair, keyed := element.(*ast.KeyValueExpr)
		return !keyed || types.ExprString(pair.Key) == field
	})
}
