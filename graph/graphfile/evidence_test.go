package graphfile_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

func exampleLog(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("../../examples/logs/" + name + ".out")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func packedLog(text string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func evidenceDir(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLargeLogsAreStreamed(t *testing.T) {
	const before = 100_000
	text := strings.Repeat("step 5 done\n", before) + exampleLog(t, "differs")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, content := range map[string]string{"plain": text, "gzip": packedLog(text), "UTF-16": wide} {
		dir := evidenceDir(t, map[string]string{"output": content})
		if !graphfile.IsStreamed(filepath.Join(dir, "output")) {
			t.Errorf("%s is not streamed", name)
		}
		for _, path := range []string{dir, filepath.Join(dir, "output"), "-"} {
			set, err := graphfile.Options{Stdin: strings.NewReader(content)}.Read(path)
			if err != nil {
				t.Fatal(name, err)
			}
			formattest.Verdict(t, set.Graph(), schedule.Mismatch, "first at rank 0", fmt.Sprintf(":%d)", before+2))
		}
	}
}

// dumpOf is a Flight Recorder dump of one of four ranks, whose last call has a number and a state.
func dumpOf(seq int, state string) string {
	return fmt.Sprintf(`{"version": "2.4", "pg_config": {"0": {"ranks": "[0, 1, 2, 3]"}}, "entries": [{"record_id": 9,
		"profiling_name": "nccl:all_reduce", "process_group": ["0", "default_pg"], "collective_seq_id": %d,
		"state": %q}]}`, seq, state)
}

func TestSeveralKindsOfEvidence(t *testing.T) {
	silent, memory, differs := exampleLog(t, "silent"), exampleLog(t, "memory"), exampleLog(t, "differs")
	with := func(dir, state string, seq2 int, name, log string) map[string]string {
		files := map[string]string{name: log}
		for rank := range 4 {
			files[fmt.Sprintf("%srank_%d.json", dir, rank)] = dumpOf(5120, state)
		}
		files[dir+"rank_2.json"] = dumpOf(seq2, "completed")
		return files
	}
	cut := packedLog(silent + strings.Repeat("step\n", 1000))
	const idle = "rank 2 never issues"
	for name, c := range map[string]struct {
		files   map[string]string
		want    schedule.Verdict
		mention string
	}{
		"dumps settle a log":      {with("", "scheduled", 5119, "job.out", silent), schedule.Mismatch, idle},
		"from a directory beside": {with("dumps/", "scheduled", 5119, "job.out", silent), schedule.Mismatch, idle},
		"a log explains dumps":    {with("", "scheduled", 5119, "job.out", memory), schedule.Mismatch, "2.00 GiB"},
		"a log that says nothing": {with("", "completed", 5120, "job.out", "step 1\n"), schedule.Safe, ""},
		"a timeout after dumps":   {with("", "completed", 5120, "job.out", silent), schedule.Unknown, "timed out"},
		"prose is no log":         {map[string]string{"a.out": silent, "b.md": differs}, schedule.Unknown, "silent"},
		"a log that is cut short": {
			map[string]string{"a.out.gz": cut[:len(cut)-99]}, schedule.Unknown, "ends too soon",
		},
		"a log that is not unpacked": {
			map[string]string{"a.out": silent, "b.out.xz": "\xfd7zXZ\x00"}, schedule.Unknown, "compressed with xz",
		},
		"beside a graph": {
			map[string]string{"a.out": differs, "g.json": `{"lockstep": 1, "nodes": [{"name": "a", "op": "Add"}]}`},
			schedule.Unknown, "no collective",
		},
	} {
		t.Run(name, func(t *testing.T) {
			set, err := graphfile.Read(evidenceDir(t, c.files))
			if err != nil {
				t.Fatal(err)
			}
			formattest.Verdict(t, set.Graph(), c.want, c.mention)
		})
	}
}

func TestOtherFormsOfHLOAreNamed(t *testing.T) {
	const module, bytecode = "\n\x05jit_f\x12\x06main.2\x1a\x9c\x02\n", "ML\xefR\rStableHLO_v1.15.0\x00"
	for content, want := range map[string]string{
		"#loc1 = loc(\"x\")\nmodule @jit_f attributes {mhlo.num_partitions = 1 : i32} {\n": "StableHLO",
		bytecode: "StableHLO", "\x18\x00\x00\x00\x00" + bytecode: "jax.export",
		module: "protocol buffer", "\n\x80\x06" + module: "protocol buffer",
	} {
		dir := evidenceDir(t, map[string]string{"module_0001.jit_f.hlo.pb": content, "notes.txt": "x"})
		for _, path := range []string{dir, filepath.Join(dir, "module_0001.jit_f.hlo.pb")} {
			if _, err := graphfile.Read(path); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %s", content, err, want)
			}
		}
	}
}

func TestXLAsOtherFilesAreNotListed(t *testing.T) {
	set, err := graphfile.Read(evidenceDir(t, map[string]string{
		"module_0001.f.before_optimizations.txt": "HloModule f\nENTRY main {\n ROOT x = f32[] parameter(0)\n}\n",
		"module_0001.f.ir-no-opt.ll":             "; ModuleID", "module_0001.f.obj-file.o": "\x7fELF",
	}))
	if err != nil || set.Notes() != nil || len(set.Skipped()) != 2 {
		t.Errorf("got %+v, %v", set, err)
	}
}
