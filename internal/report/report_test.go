package report

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func inspect(t *testing.T, dir string, visit func(file string, n ast.Node)) {
	t.Helper()
	paths, _ := filepath.Glob(dir + "/*.go")
	for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(n ast.Node) bool {
			visit(filepath.Base(path), n)
			return true
		})
	}
}

// The manual has a row for each code that bears on a verdict.
func TestManualListsEveryFinding(t *testing.T) {
	page, err := os.ReadFile("../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	quiet, listed := []string{"Assumption", "Extent", "Note", "Warning", "Obstacle"}, 0
	inspect(t, "../model/finding", func(_ string, n ast.Node) {
		class, ok := n.(*ast.CompositeLit)
		if !ok || fmt.Sprint(class.Type) != "Class" || slices.Contains(quiet, fmt.Sprint(class.Elts[1])) {
			return
		}
		if code, ok := class.Elts[0].(*ast.BasicLit); ok && code.Value != `"note"` {
			listed++
			if !strings.Contains(string(page), strings.ReplaceAll(code.Value, `"`, "`")) {
				t.Errorf("docs/findings.md lacks the code %s", code.Value)
			}
		}
	})
	if listed < 100 {
		t.Errorf("found only %d codes", listed)
	}
}

// Each cause has a code of its own, and words in the file that is named as its own is.
func TestEveryCauseHasWords(t *testing.T) {
	worded := map[string]bool{"notes.go Verbatim": true}
	inspect(t, ".", func(file string, n ast.Node) {
		var named []ast.Expr
		switch n := n.(type) {
		case *ast.CaseClause:
			named = n.List
		case *ast.KeyValueExpr:
			named = []ast.Expr{n.Key}
		}
		for _, e := range named {
			if name, ok := e.(*ast.SelectorExpr); ok {
				worded[file+" "+name.Sel.Name] = true
			}
		}
	})
	codes := map[string]bool{}
	check := func(file, name string, declaration ast.Node) {
		if !worded[file+" "+name] {
			t.Errorf("report/%s has no words for finding.%s", file, name)
		}
		ast.Inspect(declaration, func(n ast.Node) bool {
			if code, ok := n.(*ast.BasicLit); ok && code.Kind == token.STRING {
				if codes[code.Value] {
					t.Errorf("the code %s is used twice", code.Value)
				}
				codes[code.Value] = true
			}
			return true
		})
	}
	inspect(t, "../model/finding", func(file string, n ast.Node) {
		switch n := n.(type) {
		case *ast.FuncDecl:
			if n.Name.Name == "Class" && n.Recv != nil {
				check(file, n.Recv.List[0].Type.(*ast.Ident).Name, n.Body)
			}
		case *ast.ValueSpec:
			if typ, ok := n.Type.(*ast.Ident); ok && typ.Name == "Assumed" {
				check(file, n.Names[0].Name, n)
			}
		}
	})
	if len(codes) < 40 {
		t.Errorf("found only %d codes", len(codes))
	}
}

func TestAdviceFitsItsReader(t *testing.T) {
	for audience, want := range map[Audience]string{Command: "--op Type=KIND", Library: "graphfile.Options.Ops"} {
		if got := audience.Line(finding.NoCollective{}); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	op := finding.Node{Name: "a\x1b[2J", Key: "k\n", Scope: "s\r", Place: graph.Pos{File: "f\a"}, Source: "x\b"}
	cause := finding.MemberMissing{Group: "g\x1b", Absent: []int{1}, Sides: []finding.Side{{Ranks: []int{0}, Op: op}}}
	got := Library.Word(cause).Message
	if strings.ContainsAny(got, "\x1b\r\a\b") || strings.Count(got, "\n") != 1 {
		t.Errorf("got %q", got)
	}
}

func TestEvidence(t *testing.T) {
	op := finding.Node{ID: 7, Name: "sum", Place: graph.Pos{File: "g.json", Line: 3}}
	values := finding.ValuesOf(graph.Op{Kind: graph.Broadcast, DType: "int32", Shape: []int64{4}})
	got, err := json.Marshal(Evidence(finding.MemberMissing{
		Group: "world", Absent: []int{1}, Sides: []finding.Side{{Ranks: []int{0}, Op: op, Values: values}},
	}))
	const want = `{"absent":[1],"group":"world","sides":[{"op":{"name":"sum","place":"g.json:3","rank":0},` +
		`"ranks":[0],"values":{"dtype":"int32","kind":"broadcast","root":0,"shape":[4]}}]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestMinority(t *testing.T) {
	for _, c := range []struct{ sides, want [][]int }{
		{[][]int{{0, 1, 3}, {2}}, [][]int{{2}}},
		{[][]int{{2}, {4}, {0, 1, 3}}, [][]int{{2}, {4}}},
		{[][]int{{0, 1}, {2, 3}}, [][]int{{0, 1}, {2, 3}}},
	} {
		var got []int
		for _, s := range finding.Minority(c.sides...) {
			got = append(got, s.Rank)
		}
		if !slices.Equal(got, slices.Concat(c.want...)) {
			t.Errorf("of %v, got %v", c.sides, got)
		}
	}
}
