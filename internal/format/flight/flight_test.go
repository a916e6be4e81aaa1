package flight

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

// recorded reads dumps that a real gloo job wrote.
func recorded(t testing.TB, name string) (files []format.File) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("testdata", name, "*"))
	for rank, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, format.File{Name: path, Rank: rank, Data: data})
	}
	return files
}

// scripted makes NCCL dumps from a script for each rank. An entry is
// "GROUP SEQ NAME SIZE [LINE]"; a trailing "?" leaves it unfinished, and a
// first entry of "..." means that the ring has wrapped.
func scripted(config map[string]string, ranks ...string) (files []format.File) {
	groups := map[string]any{}
	for name, members := range config {
		groups[name] = map[string]string{"ranks": members}
	}
	for rank, script := range ranks {
		script, wrapped := strings.CutPrefix(script, "...;")
		entries := []any{}
		for i, line := range strings.FieldsFunc(script, func(r rune) bool { return r == ';' }) {
			line, pending := strings.CutSuffix(line, "?")
			var group, name string
			var seq, size, from int
			_, _ = fmt.Sscan(line, &group, &seq, &name, &size, &from)
			e := map[string]any{
				"process_group": []string{group, "undefined"}, "collective_seq_id": seq, "p2p_seq_id": seq,
				"profiling_name": "nccl:" + strings.Replace(name, "/", " ", 1), "record_id": i,
				"state": "completed", "retired": false,
			}
			if size > 0 {
				e["input_sizes"], e["output_sizes"] = [][]int{{size}}, [][]int{{size}}
				e["input_dtypes"], e["output_dtypes"] = []string{"BFloat16"}, []string{"BFloat16"}
			}
			if from > 0 {
				e["frames"] = []map[string]any{
					{"name": "all_reduce", "filename": "/venv/torch/distributed/distributed_c10d.py", "line": 9},
					{"name": "helper", "filename": fmt.Sprintf("/host%d/torch/util.py", rank), "line": 3},
					{"name": "main", "filename": "train.py", "line": from},
				}
			}
			if pending {
				e["state"] = "scheduled"
			}
			if wrapped {
				e["record_id"] = i + 100
			}
			entries = append(entries, e)
		}
		data, _ := json.Marshal(map[string]any{"version": "2.10", "pg_config": groups, "entries": entries})
		files = append(files, format.File{Name: fmt.Sprint("rank_", rank), Rank: rank, Data: data})
	}
	return files
}

func check(t *testing.T, files []format.File, verdict schedule.Verdict, mentions ...string) {
	t.Helper()
	doc, err := read(files, format.Options{})
	if err != nil {
		t.Fatal(err)
	}
	formattest.Verdict(t, doc.Graph, verdict, mentions...)
}

func TestRecordedJobs(t *testing.T) {
	check(t, recorded(t, "healthy"), schedule.Safe, "44 communicating")
	check(t, recorded(t, "swap"), schedule.Mismatch, "rank 1", ":87 in reduce_weights", ":90 in reduce_biases")
}

func TestScriptedJobs(t *testing.T) {
	config := map[string]string{"0": "[0, 1]", "back": "[1, 0]"}
	const exchange = "0 1 send/0->1 4; 0 1 recv/0<-1 4; 0 1 coalesced"
	for name, c := range map[string]struct {
		zero, one string
		verdict   schedule.Verdict
		mention   string
	}{
		"spellings": {"0 1 _all_gather_base 4; 0 2 all_reduce_barrier 1",
			"0 1 all_gather 4; 0 2 all_reduce_barrier 1", schedule.Safe, ""},
		"size":              {"0 1 all_reduce 4 12", "0 1 all_reduce 5 12", schedule.Mismatch, "util.py:3 in helper"},
		"uneven all-to-all": {"0 1 all_to_all 4", "0 1 all_to_all 5", schedule.Safe, ""},
		"barrier and sum":   {"0 1 all_reduce_barrier 1", "0 1 all_reduce 1", schedule.Mismatch, "barrier"},
		"nothing logged":    {"0 1 all_reduce 4?", "", schedule.Mismatch, "rank 1"},
		"all wait":          {"0 1 all_reduce 4?", "0 1 all_reduce 4?", schedule.Unknown, "unfinished on ranks 0-1"},
		"cycle":             {"0 1 all_reduce 4?", "back 1 all_reduce 4?", schedule.Deadlock, ""},
		"lines differ": {"0 1 all_reduce 4 10; 0 2 all_reduce 4 10",
			"0 1 all_reduce 4 20; 0 2 all_reduce 4 20", schedule.Safe, ""},
		"swap behind helper": {"0 1 all_reduce 4 10; 0 2 all_reduce 4 20",
			"0 1 all_reduce 4 20; 0 2 all_reduce 4 10", schedule.Mismatch, "train.py:20"},
		"root changes": {"0 1 broadcast 4 10; 0 2 broadcast 4 20", "0 1 broadcast 4 20; 0 2 broadcast 4 10",
			schedule.Unknown, "root changes"},
		"wrapped": {"...; 0 7 all_reduce 7; 0 8 all_reduce 8", "...; 0 8 all_reduce 8", schedule.Safe,
			"TORCH_FR_BUFFER_SIZE"},
		"wrapped and wrong": {"...; 0 7 all_reduce 7; 0 8 all_reduce 8", "...; 0 8 all_reduce 9",
			schedule.Mismatch, "all_reduce#8"},
		"group forgotten": {"back 1 barrier; 0 1 barrier", "...; 0 1 barrier", schedule.Safe, ""},
		"forgotten, awaited": {"back 1 barrier; 0 1 barrier; back 2 barrier?", "...; 0 1 barrier",
			schedule.Unknown, "look first at rank 1"},
		"restarted": {"0 1 barrier; 0 2 barrier; 0 1 barrier", "0 1 barrier; 0 2 barrier; 0 1 barrier",
			schedule.Unknown, "start again"},
		"transfers": {"0 5 send/0->1 4; 0 6 recv/0<-1 4", "0 1 recv/1<-0 4; 0 2 send/1->0 4",
			schedule.Safe, ""},
		"slots in a group": {"back 1 send/1->0 4", "back 1 recv/0<-1 4", schedule.Safe, ""},
		"both send first":  {"0 1 send/0->1 4?", "0 1 send/1->0 4?", schedule.Deadlock, ""},
		"transfer size":    {"0 1 send/0->1 4", "0 1 recv/1<-0 5", schedule.Mismatch, "size"},
		"batch":            {exchange, "0 1 send/1->0 4?; 0 1 recv/1<-0 4?; 0 1 coalesced", schedule.Safe, ""},
		"batch cut by ring": {exchange + "; 0 1 barrier", "...; 0 1 recv/1<-0 4?; 0 1 coalesced; 0 1 barrier",
			schedule.Safe, ""},
		"wrapped transfers": {"...; 0 8 recv/0<-1 4; 0 9 send/0->1 4?", "...; 0 3 send/1->0 4?", schedule.Unknown,
			"may wait on each other"},
		"wrapped transfers differ": {"...; 0 9 send/0->1 4?", "...; 0 3 recv/1<-0 5?", schedule.Unknown,
			"recv#3 of bfloat16[5] from rank 0"},
		"send to itself": {"0 1 send/0->0 4?", "", schedule.Deadlock, "Check the peer"},
		"batched broadcasts": {"0 1 _broadcast_oop 4; 0 1 _broadcast_oop 5; 0 1 coalesced",
			"0 1 _broadcast_oop 4; 0 1 _broadcast_oop 6; 0 1 coalesced", schedule.Mismatch, "#1.1"},
		"peer out of range": {"0 1 send/0->7 4; 0 1 barrier", "0 1 barrier", schedule.Unknown, "peer"},
	} {
		t.Run(name, func(t *testing.T) { check(t, scripted(config, c.zero, c.one), c.verdict, c.mention) })
	}
}

func TestCallsThatOneRingHasLostAreCompared(t *testing.T) {
	config := map[string]string{"0": "[0, 1, 2, 3]"}
	const good, lost = "0 1 all_reduce 4; 0 2 barrier", "...; 0 2 barrier"
	check(t, scripted(config, good, good, good, lost), schedule.Safe)
	check(t, scripted(config, good, "0 1 all_reduce 5; 0 2 barrier", good, lost), schedule.Mismatch,
		"look first at rank 1", "all_reduce#1 in group 0 disagree on size")
	check(t, scripted(config, "0 1 broadcast 4; 0 2 barrier", good, good, lost), schedule.Mismatch,
		"look first at rank 0", "disagree on kind")
}

// Only-active dumps keep a finished batch's members, which look like transfers that are unfinished.
func TestTransferAfterABatch(t *testing.T) {
	dump := func(rank, finished int, names ...string) format.File {
		var entries []object
		for i, name := range names {
			seq, record := 1+i/2, 1+i+i/2 // the first two are a batch, whose marker is left out
			entries = append(entries, object{
				"record_id": record, "pg_id": 0, "process_group": []string{"0", "default_pg"}, "op_id": 1 + i,
				"collective_seq_id": 0, "p2p_seq_id": seq, "profiling_name": "nccl:" + name, "state": "scheduled",
			})
		}
		status := object{"last_enqueued_collective": (len(names) + 1) / 2, "last_completed_collective": finished}
		data, _ := json.Marshal(object{"pg_status": object{"0": status}, "entries": entries})
		return format.File{Name: fmt.Sprint("rank_", rank), Rank: rank, Data: data}
	}
	job := func(finished int) []format.File {
		zero := dump(0, finished, "send 0->1", "recv 0<-1", "recv 0<-1")
		return []format.File{zero, dump(1, 1, "send 1->0", "recv 1<-0")}
	}
	check(t, job(1), schedule.Unknown, "rank 1 is idle, while recv#2")
	check(t, job(2), schedule.Unknown, "no rank is seen to wait")
}

func TestAbsentAndDamagedDumps(t *testing.T) {
	for name, harm := range map[string]func(*format.File){
		"cut short": func(f *format.File) { f.Data = f.Data[:len(f.Data)/2] },
		"empty":     func(f *format.File) { f.Data = nil },
		"other":     func(f *format.File) { f.Data = []byte("Segmentation fault") },
		"gzip":      func(f *format.File) { f.Damage = errors.New("unexpected EOF") },
	} {
		t.Run(name, func(t *testing.T) {
			healthy, swapped := recorded(t, "healthy"), recorded(t, "swap")
			harm(&healthy[2])
			harm(&swapped[2])
			check(t, healthy, schedule.Unknown, "rank_2.json")
			check(t, swapped, schedule.Mismatch, "rank_2", "reduce_biases")
		})
	}
	check(t, recorded(t, "healthy")[:3], schedule.Unknown, "no dump from rank 3")
	alone := recorded(t, "healthy")[2:3]
	alone[0].Rank = 0
	check(t, alone, schedule.Unknown, "no dump from ranks 0-1, 3")
}

func TestSizeThatIsNoNumber(t *testing.T) {
	for _, odd := range []string{"null", `"n/a"`} {
		files := scripted(map[string]string{"0": "[0, 1]"}, "0 1 all_reduce 4", "0 1 all_reduce 4")
		files[1].Data = []byte(strings.Replace(string(files[1].Data), "[[4]]", "[["+odd+"]]", 1))
		check(t, files, schedule.Unknown, "rank_1: entry 0: one of its sizes is not a whole number")
	}
}

func TestTimedOutWorkIsUnfinished(t *testing.T) {
	for _, backend := range []string{"nccl", "xccl"} {
		files := scripted(map[string]string{"0": "[0, 1]"}, "0 1 broadcast 4?", "0 1 broadcast 4?")
		retire := strings.NewReplacer(`"retired":false`, `"retired":true`, "nccl", backend)
		for i, f := range files {
			files[i].Data = []byte(retire.Replace(string(f.Data)))
		}
		check(t, files, schedule.Unknown, "unfinished on ranks 0-1")
	}
}

func TestGlooHidesATimeout(t *testing.T) {
	gloo := func(script string) []format.File {
		files := scripted(map[string]string{"0": "[0, 1]"}, script, script)
		asGloo := strings.NewReplacer("nccl:", "gloo:", `"completed"`, `"scheduled"`,
			`"retired":false`, `"retired":true`)
		for i, f := range files {
			files[i].Data = []byte(asGloo.Replace(string(f.Data)))
		}
		return files
	}
	for _, name := range []string{"broadcast", "reduce", "all_to_all"} {
		check(t, gloo("0 1 "+name+" 4"), schedule.Unknown, "ranks 0-1 may have timed out", name+"#1")
		check(t, gloo("0 1 "+name+" 4; 0 2 all_reduce 4"), schedule.Safe)
	}
}

func TestGroupThatOneRankLogged(t *testing.T) {
	jobs := []string{"0 1 barrier; a 1 barrier", "0 1 barrier; b 1 barrier"}
	check(t, scripted(map[string]string{"0": "[0, 1]"}, jobs...), schedule.Unknown, `only rank 0 uses group "a"`)
	check(t, scripted(map[string]string{"0": "[0, 1]", "a": "[0]", "b": "[1]"}, jobs...), schedule.Safe)
}

func TestWorldThatIsNotListed(t *testing.T) {
	check(t, scripted(nil, "a 1 barrier", "a 1 barrier"), schedule.Safe,
		"group 0 has ranks 0-1", "group a has just the ranks that use it")
}

func TestNumbersThatAreNoRanks(t *testing.T) {
	files := scripted(map[string]string{"0": "[0, 1]"}, "0 1 barrier", "0 1 barrier")
	files[0].Rank, files[1].Rank = 4711, 4712
	check(t, files, schedule.Safe, "in order of rank")
	files = scripted(map[string]string{"0": "[0, 1]"}, "0 1 barrier", "0 1 barrier")
	files[1].Rank = 2
	check(t, files, schedule.Unknown, "no dump from rank 1")
}

func TestPickle(t *testing.T) {
	// {"a": (-2, 2**40, True), "b": "a"}, as protocol 4 writes it.
	var tr tree
	f := &format.File{Data: []byte("\x80\x04\x95\x00\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x01a\x94" +
		"J\xfe\xff\xff\xff\x8a\x06\x00\x00\x00\x00\x00\x01\x88\x87\x94\x8c\x01bh\x01u.")}
	tr.reset(f.Data)
	root, err := tr.readPickle(f)
	var got []any
	for key, v := range tr.members(root) {
		got = append(got, key+"="+tr.text(v))
		for item := range tr.elements(v) {
			got = append(got, item.n)
		}
	}
	if want := "[a= -2 1099511627776 1 b=a]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
}

func TestBadPickles(t *testing.T) {
	text := func(s string) string { return "\x8c" + string(rune(len(s))) + s }
	entry := "}q\x00(" + text("profiling_name") + text("nccl:barrier") + text("process_group") + text("0") +
		"\x85" + text("seq_id") + "K\x01" + text("frames") + "](" + strings.Repeat("N", 50000) + "eu"
	for data, want := range map[string]string{
		"cbuiltins\nprint\n)R.":         "at byte 2: pickle opcode 0x63 is not plain data",
		"X\xff\xff\xff\xffab":           "ends too soon",
		"Nr\xff\xff\xff\x7f.":           "does not fit",
		"h\x05.":                        "does not fit",
		"](Nu.":                         "does not fit",
		"}.":                            "no list of entries",
		"}" + text("entries") + "]Nas.": "entry 0: it has no profiling_name",
		"}" + text("entries") + "](" + entry + strings.Repeat("h\x00", 50000) + "es.": "far more data",
	} {
		_, err := parse(&format.File{Name: "f", Data: []byte("\x80\x02" + data)})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", data, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(recorded(f, "swap")[0].Data)
	f.Add(scripted(map[string]string{"0": "[0, 1]"}, "...; 0 1 send/0->1 4; 0 1 coalesced; 0 2 gather 4 7?")[0].Data)
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := read([]format.File{{Name: "a", Data: data}, {Name: "b", Rank: 1, Data: data}}, format.Options{})
		if err == nil {
			if _, err := schedule.Verify(doc.Graph, schedule.Options{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestRecorderThatWasOff(t *testing.T) {
	files := scripted(map[string]string{"0": "[0, 1]"}, "0 1 all_reduce 4", "")
	files[0].Data = []byte(strings.ReplaceAll(string(files[0].Data), "undefined", "default_pg"))
	check(t, files, schedule.Unknown, "rank 1 was left out", "TORCH_NCCL_TRACE_BUFFER_SIZE set")
}
