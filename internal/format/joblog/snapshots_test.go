package joblog_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
)

func ras(blocks string) string {
	return "Job summary\n===========\n\n  Nodes  Processes         GPUs  Processes     GPUs\n" +
		"(total)   per node  per process    (total)  (total)\n      2          4            1          8        8\n\n" +
		"Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n" +
		"    0         1         2         4         8         8   RUNNING  MISMATCH\n" +
		"    1         2         1         4         4         8   RUNNING  OK\n\nWarnings\n========\n\n" + blocks
}

func counts(op string, others, most, rank, own int) string {
	return fmt.Sprintf("  Communicator ranks have different %s operation counts\n  %d ranks have launched up to "+
		"operation %d\n"+
		"  Rank %d has launched up to operation %d -- GPU 1 managed by process 4187%[4]d on node 192.0.2.22\n",
		op, others, most, rank, own)
}

func rasJSON(time string, missing string, counts ...[2]int) string {
	var ranks []string
	for rank, c := range counts {
		ranks = append(ranks, fmt.Sprintf(`{"rank": %d, "host": "192.0.2.1", "pid": 88%[1]d,
			"status": {"abort_flag": false}, "collective_counts": {"Broadcast": %d, "AllReduce": %d}}`,
			rank, c[0], c[1]))
	}
	return fmt.Sprintf(`{"nccl_version": "2.28.9", "timestamp": "%s", "communicators": [{"hash": "0x51", "size": 3,
		"ranks": [%s], "missing_ranks": [%s]}]}`+"\n", time, strings.Join(ranks, ","), missing)
}

func TestRAS(t *testing.T) {
	const world, half = "#0-0 (7c41e9b05d2a83f6) MISMATCH\n", "#1-0 (00aa41e9b05d2a83) MISMATCH\n"
	behind := ras(world + counts("AllReduce", 7, 6650, 5, 6649))
	leader := ras(world + counts("AllReduce", 7, 6650, 5, 6651))
	small := ras(half + counts("AllReduce", 3, 20, 1, 19))
	lag := [][2]int{{1, 9}, {1, 8}, {1, 9}}
	checkAll(t, map[string]scene{
		"once":     {log: behind, want: "unknown counts-differ []", mentions: words("again")},
		"twice":    {log: behind + behind, want: "mismatch counts-stuck [5]", mentions: words("6649", "41875")},
		"moving":   {log: behind + ras(world+counts("AllReduce", 7, 7000, 5, 6999)), want: "unknown counts-differ []"},
		"a leader": {log: leader + leader, want: "mismatch counts-stuck []"},
		"crossed": {
			log:  ras(world + counts("Broadcast", 7, 12, 5, 13) + counts("AllReduce", 7, 6650, 5, 6649)),
			want: "mismatch counts-cross [5]",
		},
		"behind in two kinds": {
			log:  ras(world + counts("Broadcast", 7, 12, 5, 11) + counts("AllReduce", 7, 6650, 5, 6649)),
			want: "unknown counts-differ []",
		},
		"ranks count within a communicator": {
			log: small + small, want: "mismatch counts-stuck []", mentions: words("its rank 1"),
		},
		"OK": {log: ras(""), want: "unknown counts-agree []"},
		"a rank has aborted": {
			log: ras(world + "  Communicator ranks have different status\n  7 ranks have status RUNNING\n" +
				"  Rank 5 has status ABORT -- GPU 1 managed by process 41877 on node 192.0.2.22\n"),
			want: "unknown counts-agree []", mentions: words("Rank 5 has status ABORT"),
		},
		"JSON, with its keys sorted": {
			log: `{"communicators": [{"hash": "0x51", "ranks": [
				{"collective_counts": {"AllReduce": 9, "Broadcast": 1}, "rank": 0},
				{"collective_counts": {"AllReduce": 8, "Broadcast": 2}, "rank": 1},
				{"collective_counts": {"AllReduce": 9, "Broadcast": 1}, "rank": 2}], "size": 3}]}`,
			want: "mismatch counts-cross [1]",
		},
		"JSON, between dates": {
			log:  "Tue 14:22\n" + rasJSON("1", "", lag...) + "Tue 14:23\n" + rasJSON("2", "", lag...),
			want: "mismatch counts-stuck [1]",
		},
		"no answer": {
			log: ras("#0-0 (7c41e9b05d2a83f6) INCOMPLETE\n  Missing communicator data from 1 rank\n" +
				"  Rank 6 -- GPU 2 managed by process 3487984 on node 192.0.2.13\n"),
			want: "unknown ranks-unreachable [6]",
		},
		"dead": {
			log: ras("DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n" +
				"  Process 3487984 on node 192.0.2.13 managing GPU 5\n"),
			want: "unknown ranks-unreachable []", mentions: words("process 3487984"),
		},
		"JSON, crossed": {
			log: rasJSON("1", "", [2]int{1, 9}, [2]int{1, 9}, [2]int{2, 8}), want: "mismatch counts-cross [2]",
		},
		"JSON, twice": {
			log: rasJSON("1", "", lag...) + rasJSON("2", "", lag...), want: "mismatch counts-stuck [1]",
		},
		"JSON, one query copied": {
			log: rasJSON("1", "", lag...) + rasJSON("1", "", lag...), want: "unknown counts-differ []",
		},
		"JSON, without its comma": {
			log: rasJSON("1", `{"rank": 2, "host": "192.0.2.9", "pid": 7, "nvml_dev": 1
				"status": {"unresponsive": true, "considered_dead": true}}`, lag[:2]...),
			want: "unknown ranks-unreachable [2]",
		},
	})
}

func spy(pid int, frames ...string) string {
	return fmt.Sprintf("Process %d: python train.py\nPython v3.12.3 (/usr/bin/python3.12)\n\n"+
		"Thread %[1]d (idle): \"MainThread\"\n    %s\n    <module> (train.py:200)\n"+
		"Thread 9 (idle): \"Thread-1\"\n    wait (threading.py:359)\n", pid, strings.Join(frames, "\n    "))
}

func spyJSON(pid int, function, file string) string {
	return fmt.Sprintf(`[{"pid": %d, "thread_name": "MainThread", "active": false, "owns_gil": false, "frames": [
		{"name": %q, "filename": %q, "line": 3, "locals": null}, {"name": "f", "filename": "train.py", "line": 5}]}]`,
		pid, function, file)
}

func TestStacks(t *testing.T) {
	const c10d = " (torch/distributed/distributed_c10d.py:2900)"
	sum, cast := spy(1, "all_reduce"+c10d, "step (train.py:50)"), spy(2, "broadcast"+c10d, "share (train.py:60)")
	busy := spy(3, "save (torch/serialization.py:900)", "keep (train.py:70)")
	ranks := func(dumps ...string) map[string]string {
		files := map[string]string{}
		for rank, dump := range dumps {
			files[fmt.Sprintf("stack%d.txt", rank)] = dump
		}
		return files
	}
	const apart = "unknown stacks-differ "
	checkAll(t, map[string]scene{
		"one is busy": {
			others: ranks(sum, busy, sum), want: apart + "[1]", mentions: words("train.py:70 in keep"),
		},
		"one is elsewhere":  {others: ranks(sum, sum, cast), want: apart + "[2]"},
		"a tie":             {others: ranks(sum, cast), want: apart + "[]"},
		"most are busy":     {others: ranks(sum, busy, busy), want: apart + "[]"},
		"all agree":         {others: ranks(sum, sum), want: "unknown stacks-agree []"},
		"a root's own line": {others: ranks(cast, cast, strings.Replace(cast, ":60", ":58", 1)), want: apart + "[]"},
		"no ranks":          {log: sum + busy, want: apart + "[]", mentions: words("process 3: in no call")},
		"most wait for their GPU": {
			others: ranks(busy, spy(4, "log (train.py:9)"), spy(5, "log (train.py:9)")), want: apart + "[0]",
		},
		"titles": {log: "== rank 0 ==\n" + sum + "== rank 1 ==\n" + busy, want: apart + "[1]"},
		"tasks":  {log: prefixed("1: ", busy) + prefixed("0: ", sum), want: apart + "[1]"},
		"pods with one pid": {
			log:  prefixed("[pod/a/m] ", sum) + prefixed("[pod/b/m] ", spy(1, "read (data.py:4)")),
			want: apart + "[]", mentions: words("process 1 of pod/b/m: in no call"),
		},
		"JSON": {
			others: ranks(spyJSON(7, "barrier", "distributed_c10d.py"), spyJSON(8, "read", "data.py")),
			want:   apart + "[1]", mentions: words("data.py:3 in read"),
		},
		"a loader's worker": {
			log: sum + spy(4, "_worker_loop (torch/utils/data/_utils/worker.py:3)"), want: "unknown stacks-agree []",
		},
		"ranks from NCCL's log": {
			log: launches("", "") + strings.Replace(sum, "1: ", "3300: ", 1) + strings.Replace(busy, "3: ", "3301: ",
				1),
			want: apart + "[1]",
		},
		"beside timeouts": {
			log: waiting(0, 1) + signalled(2, 5119, 5119), others: map[string]string{"rank2.txt": busy},
			want: "mismatch call-never-issued [2]", mentions: words("the stack of rank 2", "train.py:70"),
		},
	})
}

func TestHorovod(t *testing.T) {
	warning := func(lines string) string { return prefixed("[0]<stderr>:", "Missing ranks:\n"+lines) }
	const stalled = "mismatch tensors-stalled "
	checkAll(t, map[string]scene{
		"one rank": {
			log: warning("3!: [a.bias, a.weight ...]\n"), want: stalled + "[3]", mentions: words("a.bias and a.weight"),
		},
		"no prefix":          {log: "Missing ranks:\n3: [a.bias]\n", want: stalled + "[3]"},
		"the odd one":        {log: warning("0: [a]\n1: [b]\n2: [a]\n"), want: stalled + "[1]"},
		"an index in a name": {log: warning("3: [layers[0].bias]\n"), want: stalled + "[3]"},
		"the last":           {log: warning("1: [a]\n") + warning("2: [b]\n"), want: stalled + "[2]"},
		"other output":       {log: warning("1: [a]\n") + "5: [0.25, 1e-3]\n", want: stalled + "[1]"},
	})
}

func detail(rank, slot int, own string, peer int, theirs string) string {
	return raised(rank, fmt.Sprintf("RuntimeError: Detected mismatch between collectives on ranks. Rank %d is running "+
		"collective: CollectiveFingerPrint(%s), but Rank %d is running collective: CollectiveFingerPrint(%s).",
		slot, own, peer, theirs))
}

func TestDetail(t *testing.T) {
	const barrier, garbage = "SequenceNumber=7OpType=BARRIER", "SequenceNumber=0OpType=GATHER"
	sum := func(seq int, dtype string) string {
		return fmt.Sprintf("SequenceNumber=%d, OpType=ALLREDUCE, TensorShape=[4], TensorDtypes=%s, "+
			"TensorDeviceTypes=TensorOptions(dtype=float (default), device=cpu)", seq, dtype)
	}
	announce := func(rank int, call string) string {
		return fmt.Sprintf("[rank%d]:[I311 14:22:07.1 ProcessGroupWrapper.cpp:587] [Rank %[1]d] Running collective: "+
			"CollectiveFingerPrint(%s)\n", rank, call)
	}
	float, long := sum(7, "Float"), sum(7, "Long")
	checkAll(t, map[string]scene{
		"a type": {
			log:  detail(0, 0, float, 1, long) + detail(1, 1, long, 0, float) + detail(2, 2, float, 1, long),
			want: differ + "[1]",
		},
		"a peer that can be believed": {
			log: detail(0, 0, float, 1, long), want: differ + "[0 1]", mentions: words("int64"),
		},
		"the members before that peer agree": {log: detail(1, 1, float, 2, long), want: differ + "[2]"},
		"a peer that cannot": {
			log: detail(0, 0, barrier, 1, garbage), want: "mismatch check-failed []", avoids: words("GATHER", "gather"),
		},
		"a peer in a subgroup": {log: detail(5, 0, float, 1, long), want: "mismatch check-failed []"},
		"two subgroups": {
			log: detail(0, 0, float, 1, long) + detail(1, 1, long, 0, float) +
				detail(2, 0, float, 1, long) + detail(3, 1, long, 0, float),
			want: differ + "[0 1 2 3]", mentions: words("rank 3: all_reduce#7 of int64"),
		},
		"a line that is cut short": {log: raised(0, "RuntimeError: "+
			"Detected mismatch between collectives on ranks. Rank 0 is"), want: "mismatch check-failed []"},
		"a barrier's error in two lines": {
			log: raised(0,
				"RuntimeError: ProcessGroupWrapper: Monitored Barrier encountered error running collective: "+
					"CollectiveFingerPrint("+float+
					"). Error: \n[Rank 0]: Ranks 2 failed to pass monitoredBarrier in 600 ms"),
			want: "mismatch call-never-issued [2]", mentions: words("all_reduce#7", "train.py:88"),
		},
		"the first rank is absent": {
			log:  raised(1, "RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors"),
			want: "unknown communication-failed []", mentions: words("absent itself"), avoids: words("=DETAIL"),
		},
		"announced calls differ": {
			log: announce(0, float) + announce(1, long) + announce(2, float), want: differ + "[1]",
		},
		"announced calls of two groups": {
			log:  announce(0, float) + announce(1, float) + announce(1, long),
			want: "unknown nothing-logged []", avoids: words("no sign"),
		},
		"numbers": {
			log: detail(0, 0, float, 1, sum(8, "Float")), want: differ + "[0 1]", mentions: words("number 8"),
		},
	})
}

func TestDamagedJSONIsNamed(t *testing.T) {
	whole := rasJSON("1", "", [2]int{1, 9})
	_, err := graphfile.Options{}.Join(graphfile.File{Name: "ras.json", Data: []byte(whole[:len(whole)-9])})
	if err == nil || !strings.Contains(err.Error(), "ras.json: line 1: the JSON that starts here is damaged") {
		t.Errorf("got %v", err)
	}
}
