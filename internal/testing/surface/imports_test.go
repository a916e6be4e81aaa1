package surface

import (
	"slices"
	"strings"
	"testing"
)

// arrows says which of this module's packages each package may import. "a/..." is a
// and every package below it, and the first row that matches a package is its own.
// Tests may import anything.
var arrows = []struct{ from, to string }{
	// The bottom knows nothing of graphs.
	{"tensor", "internal/sys/pages"},
	{"internal/text", ""},
	{"internal/sys/mpi", "tensor internal/sys/... internal/backend/kernel"},
	{"internal/sys/...", "internal/sys/pages"},
	{"store/storeurl", "store store/redisstore"},
	{"store/redisstore", "store store/internal/..."},
	{"store", "store/internal/..."},
	{"store/internal/...", ""},
	{"kvstore", "tensor internal/sys/atomicfile"},
	{"nccl", "tensor internal/sys/dl internal/sys/poll"},

	// The model finds things out, and has no words for them.
	{"graph", "tensor"},
	{"internal/model/finding", "tensor graph"},
	{"internal/model/trace", "tensor graph internal/text internal/model/finding internal/model/dag"},
	{"internal/model/...", "tensor graph internal/text internal/model/..."},
	{"internal/report", "tensor graph internal/text internal/model/finding"},
	{"schedule", "tensor graph internal/text internal/model/... internal/report"},
	{"internal/report/...", "tensor graph internal/text internal/model/... internal/report schedule"},

	// Formats read and write, and leave the judging to the model.
	{"internal/format/formattest", "tensor graph internal/format internal/model/finding internal/report schedule"},
	{"internal/format/...", "tensor graph internal/text internal/sys/pages internal/format/... internal/report " +
		"internal/model/finding internal/model/evidence internal/model/trace internal/model/live internal/model/dag"},
	{"graph/graphfile", "graph internal/text internal/sys/atomicfile internal/sys/pages internal/format/... " +
		"internal/model/finding internal/model/evidence internal/report"},

	// Backends move data, and see no graph.
	{"internal/backend/...", "tensor nccl internal/sys/... internal/backend/..."},

	// A job's processes find each other, agree, and share the work out.
	{"internal/job/meet", "store internal/text internal/report"},
	{"internal/job/launch", "store/... internal/sys/mpi internal/model/finding internal/report internal/job/meet"},
	{"internal/job/watch", "schedule store/... internal/sys/proctree internal/model/finding internal/model/live " +
		"internal/report internal/format/record"},
	{"internal/job/rehearse", "schedule store internal/sys/guard internal/sys/memcap internal/sys/proctree " +
		"internal/model/finding internal/model/live internal/report internal/job/watch " +
		"internal/backend/relay internal/backend/kernel"},
	{"internal/job/...", "tensor graph/... schedule internal/text internal/model/... internal/report " +
		"internal/format internal/backend/kernel internal/job/..."},
	{"run", "tensor graph schedule store nccl internal/text internal/sys/poll internal/model/finding " +
		"internal/model/dag internal/model/program " +
		"internal/report internal/backend/... internal/job/meet internal/job/agree internal/job/runplan"},
	{"pipeline", "tensor graph/... schedule nccl run internal/text internal/sys/poll internal/model/finding " +
		"internal/report internal/format internal/format/jsonscan internal/job/runplan"},
	{"worker", "schedule internal/model/finding internal/report internal/format/tf/pb worker/internal/..."},
	{"worker/internal/...", "tensor graph/... schedule kvstore run internal/text internal/model/... internal/report " +
		"internal/format/tf/pb internal/backend/kernel worker/internal/..."},

	// Flags go in, and reports come out.
	{"internal/command", "tensor graph/... schedule store nccl run pipeline worker internal/text internal/sys/... " +
		"internal/model/... internal/report/... internal/format/dot internal/backend/... internal/job/..."},
	{"cmd/serialize", "internal/command"},
	{"examples/...", strings.Join(public, " ")},
	{"internal/testing/...", "internal/testing/..."},
}

// never lists what a package must not depend on, even by way of others.
var never = []struct{ from, to, why string }{
	{"schedule internal/model/... internal/report", "net os/exec runtime/cgo", "it must stay pure"},
	{"graph/graphfile", "schedule", "readers do not judge"},
	{"store run pipeline worker", "store/redisstore store/storeurl", "only those who use Redis should link it"},
}

// public lists the packages that users may import.
var public = []string{
	"tensor", "store", "store/redisstore", "store/storeurl", "graph", "graph/graphfile",
	"schedule", "kvstore", "nccl", "run", "pipeline", "worker",
}

// matches reports whether any of some patterns, with spaces between them, holds a package.
func matches(patterns, name string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		tree, isTree := strings.CutSuffix(pattern, "/...")
		return name == tree || isTree && strings.HasPrefix(name, tree+"/")
	})
}

func TestImportArrows(t *testing.T) {
	const layout = `{{.Name}}|{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`
	for _, line := range lines(output(t, "go", "list", "-f", layout, "./...")) {
		columns := strings.Split(line, "|")
		name := strings.TrimPrefix(columns[1], module+"/")
		isInternal := slices.Contains(strings.Split(name, "/"), "internal")
		if columns[0] != "main" && !isInternal && !slices.Contains(public, name) {
			t.Errorf("package %s is public, and not listed as such", name)
		}
		checkImports(t, name, strings.Fields(columns[2]))
		for _, dep := range strings.Fields(columns[3]) {
			dep = strings.TrimPrefix(dep, module+"/")
			for _, rule := range never {
				if matches(rule.from, name) && matches(rule.to, dep) {
					t.Errorf("%s depends on %s, but %s", name, dep, rule.why)
				}
			}
		}
	}
}

func checkImports(t *testing.T, name string, imports []string) {
	row := slices.IndexFunc(arrows, func(a struct{ from, to string }) bool { return matches(a.from, name) })
	if row < 0 {
		t.Errorf("package %s has no row in the table", name)
		return
	}
	for _, path := range imports {
		if imported, ours := strings.CutPrefix(path, module+"/"); ours && !matches(arrows[row].to, imported) {
			t.Errorf("%s imports %s, which the row for %s does not allow", name, imported, arrows[row].from)
		}
	}
}
