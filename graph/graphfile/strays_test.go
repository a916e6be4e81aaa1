package graphfile

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	sketch     = "digraph { a [op=barrier] }"
	module     = "HloModule m\ne { p = f32[4] parameter(0) }"
	xz         = "\xfd7zXZ\x00\x00\x04"
	pointer    = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
	otherRanks = `{"lockstep": 1, "groups": {"b": [2, 3]},
		"ranks": [{"rank": 2, "nodes": [{"name": "a", "op": "barrier", "group": "b"}]}]}`
	dump = "module_0001.f.cpu_after_optimizations.txt"
)

// job puts files in the directory "job".
func job(trees ...tree) tree {
	all := tree{}
	for _, files := range trees {
		for path, content := range files {
			all["job/"+path] = content
		}
	}
	return all
}

func TestARanksFileIsNeverSkipped(t *testing.T) {
	master, numbered := tree{"master.json": plain}, tree{"rank0.json": plain, "rank1.json": plain}
	for name, c := range map[string]struct {
		graphs        tree
		path, content string
		want          string
	}{
		"comment on top":      {master, "worker.json", "// the worker\n" + plain, "starts with a comment"},
		"title on top":        {master, "worker.json", "Worker\n" + plain, "format is not known"},
		"cut short":           {master, "worker.json", plain[:5], "format is not known"},
		"a usual extension":   {tree{"a.dot": sketch}, "b.gv", pointer, "Git LFS"},
		"wrapped":             {master, "worker.json", `{"graph": ` + plain + `}`, "looks like a rank's"},
		"a Python dict":       {master, "worker.json", `{'nodes': [{'name': 'a', 'op': 'x'}]}`, "looks like a rank's"},
		"a bare list":         {master, "worker.json", `[{"name": "a", "op": "x"}]`, "looks like a rank's"},
		"another extension":   {master, "worker.jsonc", "// the worker\n" + plain, "looks like a rank's"},
		"capitals":            {master, "WORKER.JSON", "\x00\x00", "format is not known"},
		"pointer":             {master, "worker.json", pointer, "Git LFS"},
		"xz":                  {master, "worker.json.xz", xz, "xz"},
		"xz alone":            {master, "worker.xz", xz, "xz"},
		"numbered xz":         {numbered, "rank2.json.xz", xz, "xz"},
		"numbered zip":        {numbered, "rank2.zip", zipMagic, "zip"},
		"unfinished download": {numbered, "rank2.json.part", "", "empty"},
		"DOT":                 {tree{"a.dot": sketch}, "b.dot", "diagraph { }", "format is not known"},
		"DOT as text":         {tree{"a.dot": sketch}, "b.txt", "Rank b\n" + sketch, "looks like a rank's"},
		"no extensions":       {tree{"master": plain}, "worker", pointer, "Git LFS"},
		"HLO":                 {tree{"a.txt": module}, "b.txt", "$ cat b\n" + module, "looks like a rank's"},
		"XLA dump":            {tree{dump: module}, "module_0002.g.cpu_after_optimizations.txt.xz", xz, "xz"},
		"in a directory":      {master, "worker/graph.json", plain, "may be a rank's"},
		"a DVC pointer":       {numbered, "rank2.json.dvc", "outs:\n- path: rank2.json", "name suggests"},
		"half written":        {numbered, "rank2.json.tmp", plain[:9], "name suggests"},
		"encrypted":           {numbered, "rank2.json.gpg", "\x85\x02", "name suggests"},
		"encrypted worker":    {master, "worker.json.gpg", "\x85\x02", "name suggests"},
		"tar":                 {numbered, "rank2.tar", "rank2.json\x00\x00", "name suggests"},
		"in a rank's log":     {numbered, "rank2.out", "starting\n" + plain, "name suggests"},
		"not downloaded":      {numbered, ".rank2.json.icloud", "bplist", "hidden"},
		"deep down":           {numbered, "more/deep/rank2.json", plain, "more/deep/rank2.json"},
		"another machine's":   {numbered, "node1/rank0.json", plain, "node1/rank0.json"},
		"no copy":             {numbered, "b/rank0.json", otherRanks, "b/rank0.json"},
		"no graph for a rank": {tree{"p0/g.json": plain}, "p1/train.log", "crashed", "holds no graph"},
		"packed SavedModel":   {tree{"chief/saved_model.pb": plain}, "worker/saved_model.pb.xz", xz, "SavedModel"},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, job(c.graphs, tree{c.path: c.content}))
			_, err := Read("job")
			entry, _, _ := strings.Cut(c.path, "/")
			wantError(t, err, "job/"+entry+": ")
			wantError(t, err, c.want)
		})
	}
}

func TestHarmlessStraysAreSkippedAndNamed(t *testing.T) {
	anywhere := tree{
		"README.md": "```\n" + plain + sketch + module + "\n```", "LICENSE": "MIT",
		"notes.txt": "Ask about lockstep: 1 day", "plot.png": pointer,
		"weights.bin": pointer, "logs.tar.xz": xz, "backup.zip": zipMagic, "make.py": "g = " + plain,
		"config.json": `{"nodes": 4, "loss": NaN}`,
		"report.json": `{"version": 1, "findings": [{"nodes": [{"rank": 0}]}]}`,
		"rank0.log":   "", "rank7.png": "\x89PNG", ".DS_Store": "",
	}
	for name, c := range map[string]struct{ graphs, strays tree }{
		"JSON": {
			tree{"rank0.json": plain, "rank1.json": plain},
			tree{
				"rank0.json.xz": xz, "rank1.json.bak": plain, "ordered/rank0.json": plain, "logs/args.json": "{}",
				"rank0.json.dvc": "outs:", "rank1.tar": "", "data.json.dvc": "outs:", ".rank0.json.swp": "",
				"old/v1/rank1.json": plain, "checkpoints/100/rank2.json": `{"step": 100}`, "rank2.stderr": "",
			},
		},
		"DOT":           {tree{"rank0.dot": sketch}, tree{"rank0.dot.svg": "<svg>"}},
		"no extensions": {tree{"rank_0": plain}, nil},
		"XLA dump": {tree{dump: module}, tree{
			"module_0001.f.ir-no-opt.ll": "; ModuleID", "module_0001.f.obj-file.o": "\x7fELF", "module_0001.f.ptx": "",
			"module_0001.f.cpu_after_optimizations-buffer-assignment.txt": "BufferAssignment:\n" + module,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, job(c.graphs, c.strays, anywhere))
			s := mustRead(t, "job")
			var want []string
			for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(anywhere)), maps.Keys(c.strays)) {
				entry, _, _ := strings.Cut(path, "/")
				want = append(want, filepath.Join("job", entry))
			}
			slices.Sort(want)
			got := slices.Sorted(slices.Values(s.Skipped()))
			if len(s.Files()) != len(c.graphs) || !slices.Equal(got, want) {
				t.Errorf("read %v and skipped %v", s.Files(), got)
			}
		})
	}
}
