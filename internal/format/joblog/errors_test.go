package joblog_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

const failed = "mismatch rank-failed "

func rootCause(rank, code int) string {
	return fmt.Sprintf("Root Cause (first observed failure):\n[0]:\n  time      : 2025-03-11_14:12:09\n  host      : "+
		"n\n"+
		"  rank      : %d (local_rank: %d)\n  exitcode  : %d (pid: 40%[2]d)\n", rank, rank%2, code)
}

func TestFirstError(t *testing.T) {
	const closed = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:6540"
	const bad = "ValueError: bad sample"
	pod := func(name, clock, text string) string {
		return prefixed("[pod/"+name+"/main] 2025-03-11T"+clock+".1Z ", text)
	}
	checkAll(t, map[string]scene{
		"out of memory": {
			log: raised(2, outOfMemory) + waiting(0, 1, 3), want: failed + "[2]",
			mentions: words("Tried to allocate 2.00 GiB", "train.py:88 in step", "ranks 0-1, 3 waited"),
		},
		"without a traceback": {log: "[rank2]: " + outOfMemory + "\n" + waiting(0, 1), want: failed + "[2]"},
		"in another file": {
			log: waiting(0, 1), others: map[string]string{"rank2.err": traceback(bad)}, want: failed + "[2]",
		},
		"and then its own watchdog fires": {log: raised(2, outOfMemory) + waiting(0, 1, 2), want: failed + "[2]"},
		"and then it differs": {
			log: raised(2, bad) + waiting(0, 1) + timedOut(2, 5120, "BROADCAST"), want: failed + "[2]",
			mentions: words("disagree on kind"),
		},
		"another node's launcher gives up first": {
			log: raised(2, bad) + agentFailed("14:12:09", 1, 0) + rootCause(2, 1) + waiting(0, 1), want: failed + "[2]",
			avoids: words("runs"),
		},
		"after the timeouts": {log: waiting(0, 1) + raised(2, bad), want: unexplained, mentions: words("came after")},
		"listed later, but printed earlier": {
			log: pod("a", "14:22:07", waiting(0, 1)) + pod("b", "14:12:07", raised(2, bad)), want: failed + "[2]",
		},
		"listed earlier, but printed later": {
			log: pod("b", "14:23:07", raised(2, outOfMemory)) + pod("a", "14:22:07", waiting(0, 1)), want: unexplained,
		},
		"handled": {
			log: prefixed("[1,1]<stderr>:", traceback("OSError: no route")) + waiting(0, 1, 3) + signalled(2, 5119,
				5119),
			want: "mismatch call-never-issued [2]", mentions: words("did not keep it from communicating"),
		},
		"a warning": {log: "[rank2]: WARNING caught " + outOfMemory + "\n" + waiting(0, 1), want: unexplained},
		"ignored": {
			log:  "[rank2]: Exception ignored in: <function __del__>\n" + raised(2, bad) + waiting(0, 1),
			want: unexplained,
		},
		"a socket of its own": {
			log: strings.ReplaceAll(raised(2, "ConnectionResetError: [Errno 104] Connection reset by peer"),
				"torch/_tensor", "ssl") + waiting(0, 1),
			want: failed + "[2]",
		},
		"a socket to a loader that was ended": {
			log: strings.ReplaceAll(raised(2, "BrokenPipeError: [Errno 32] Broken pipe"),
				"torch/_tensor", "multiprocessing/connection") + waiting(0, 1),
			want: unexplained,
		},
		"a child of its own": {
			log: raised(2, "subprocess.CalledProcessError: x") + waiting(0, 1), want: failed + "[2]",
		},
		"a name in small letters": {log: raised(2, "zlib.error: Error -3") + waiting(0, 1), want: failed + "[2]"},
		"a local class":           {log: raised(2, "main.<locals>.Bad: x") + waiting(0, 1), want: failed + "[2]"},
		"a group of exceptions": {
			log: prefixed("[rank2]:   ", "+ Exception Group Traceback (most recent call last):\n"+
				"|   File \"t.py\", line 3, in f\n| ExceptionGroup: x (1 sub-exception)\n") + waiting(0, 1),
			want: failed + "[2]",
		},
		"only its last line": {log: "[rank2]: " + bad + "\n" + waiting(0, 1), want: failed + "[2]"},
		"glued to another rank's line": {
			log: "[rank0]: step 5[rank2]: " + outOfMemory + "\n" + waiting(1, 3), want: failed + "[2]",
		},
		"glued to a wide progress bar": {
			log: "Epoch 0: " + strings.Repeat("█", 120) + raised(2, "Exception: x") + waiting(0, 1), want: failed +
				"[2]",
		},
		"it retries": {log: "[rank2]: " + outOfMemory + "; retrying\n" + waiting(0, 1, 2), want: unexplained},
		"within a warning": {
			log:  prefixed("[rank2]:W0311 14:00:01.1 77 convert_frame.py:1125] ", traceback(bad)) + waiting(0, 1),
			want: unexplained,
		},
		"of Python's logging": {
			log:  prefixed("[1,2]<stderr>:", "--- Logging error ---\n"+traceback(bad)) + waiting(0, 1),
			want: unexplained,
		},
		"hours before the last call": {
			log:  prefixed("2025-03-11T09:00:00Z [1,2]<stderr>:", traceback(bad)) + waiting(0, 1),
			want: unexplained, mentions: words(bad),
		},
		"maybe handled, beside another rank's mismatch": {
			log:  prefixed("[1,3]<stderr>:", traceback(bad)) + waiting(0, 1) + timedOut(2, 5120, "BROADCAST"),
			want: differ + "[2]", mentions: words(bad),
		},
		"a message of another size": {
			log: raised(0, closed) + "  what():  [enforce fail at gloo/transport/tcp/pair.cc:446] " +
				"op.preamble.length <= op.nbytes. 8 vs 4\n",
			want: "unknown communication-failed []", mentions: words("8 vs 4", "probably differ"),
		},
		"of no known rank": {
			log: traceback(outOfMemory) + waiting(0, 1), want: "unknown error-raised []",
			mentions: words("2.00 GiB", "5120"),
		},
		"of the only rank that is silent": {
			log: traceback(outOfMemory) + waiting(0, 1, 3), want: failed + "[2]", mentions: words("gives no rank"),
		},
		"of no known rank, beside a mismatch": {
			log: traceback(bad) + waiting(0, 1) + timedOut(2, 5120, "BROADCAST"), want: differ + "[2]",
		},
		"of the rank that torchrun names": {
			log: traceback(bad) + rootCause(3, 1) + old(0, 9, "ALLREDUCE"), want: failed + "[3]", mentions: words(bad),
		},
		"a task that is a rank": {
			log: prefixed(" 2: ", traceback(bad)) + prefixed(" 1: ", old(1, 9, "ALLREDUCE")), want: failed + "[2]",
		},
		"a task that is a node": {
			log:  prefixed(" 2: ", traceback(bad)) + prefixed(" 1: ", waiting(8, 9)),
			want: "unknown error-raised []",
		},
		"a local rank": {
			log: prefixed("[default1]:", traceback(bad)) + prefixed("[default0]:", waiting(4)), want: failed + "[5]",
		},
		"under a logger's prefix": {
			log:  prefixed("[1,2]<stderr>:ERROR 01-29 20:00:47 utils.py:240] ", traceback(bad)) + waiting(0, 1),
			want: failed + "[2]",
		},
		"victims are not suspects": {log: raised(0, closed) + raised(1, bad) + raised(2, closed), want: failed + "[1]"},
		"victims alone": {
			log: raised(0, closed) + raised(2, closed) + rootCause(0, 1), want: "unknown communication-failed []",
			mentions: words("rank 1 is silent"),
		},
		"what a victim raises next": {
			log: raised(0, closed) + raised(0, bad) + raised(1, closed), want: "unknown communication-failed []",
		},
		"the first of two": {
			log: raised(3, outOfMemory) + raised(2, bad) + waiting(0, 1), want: failed + "[3]", mentions: words(bad),
		},
		"two alike":     {log: raised(3, outOfMemory) + raised(2, outOfMemory) + waiting(0, 1), want: failed + "[2 3]"},
		"nobody waited": {log: raised(1, outOfMemory), want: "unknown error-raised [1]"},
		"all alike":     {log: raised(1, bad) + raised(0, bad), want: "unknown error-raised []"},
		"killed":        {log: rootCause(3, -9) + waiting(0, 1), want: failed + "[3]", mentions: words("-9")},
		"all ended with one code": {
			log:  "  rank      : 1 (local_rank: 1)\n  exitcode  : 1 (pid: 401)\n" + rootCause(0, 1),
			want: "unknown error-raised []", mentions: words("ranks 0-1 all failed alike"),
		},
		"the others were ended": {
			log:  "  rank      : 1 (local_rank: 1)\n  exitcode  : -15 (pid: 401)\n" + rootCause(0, 1),
			want: "unknown error-raised [0]",
		},
		"NCCL's error, before the watchdog ends": {
			log: head(1, "14:22:07") + "[Rank 1] Collective WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=1, " +
				"NumelOut=1, Timeout(ms)=600000) raised the following async exception: NCCL error: " +
				"remote process exited, NCCL version 2.21.5\nncclRemoteError: A call failed.\n",
			want: "unknown communication-failed []", mentions: words("remote process exited, NCCL version 2.21.5  ("),
		},
		"only the watchdog's last words": {
			log:  head(1, "14:22:07") + "[Rank 1] Some NCCL operations have failed or timed out.\n",
			want: "unknown communication-failed []",
		},
		"aborted": {log: waiting(0, 1) + rootCause(1, -6), want: unexplained},
		"the GPU": {
			log: head(2, "14:12:07") + "[PG ID 0 PG GUID 0(default_pg) Rank 2] Process group watchdog thread " +
				"terminated " +
				"with exception: CUDA error: uncorrectable ECC error encountered\n" + waiting(0, 1),
			want: failed + "[2]", mentions: words("ECC"),
		},
		"mpirun": {
			log: "mpirun noticed that process rank 3 with PID 0 on node n1 exited on signal 11 (Segmentation " +
				"fault).\n",
			want: "unknown error-raised [3]",
		},
		"no job":   {log: "epoch 1\n" + traceback(bad), want: "unknown nothing-logged []", mentions: words("no sign")},
		"no error": {log: nccl(0) + "Using network IB\n", want: "unknown nothing-logged []", avoids: words("no sign")},
	})
}

func TestErrorsStayText(t *testing.T) {
	text := scene{log: raised(2, "ValueError: \x1b]0;x\a\x9b\u202e"+strings.Repeat("y", 1<<20)) +
		waiting(0)}.report(t).String()
	if strings.ContainsAny(text, "\x1b\a\u202e") || !utf8.ValidString(text) || len(text) > 2000 ||
		!strings.Contains(text, "ValueError") {
		t.Errorf("got %.3000q", text)
	}
}

func TestRestarts(t *testing.T) {
	first := waiting(0, 1) + timedOut(2, 5120, "BROADCAST")
	second := timedOutAt("15:40:00", 5120, "ALLREDUCE", 2, 1) + timedOutAt("15:40:00", 5120, "BROADCAST", 0)
	two := words("hold 2 runs", "in run 2")
	pod := func(name, text string) string { return prefixed("[pod/"+name+"/main] ", text) }
	checkAll(t, map[string]scene{
		"by the times": {log: first + second, want: differ + "[2]", mentions: two},
		"in files": {
			others: map[string]string{"a.out": second, "b.out": first}, want: differ + "[2]", mentions: two,
		},
		"the same log twice": {
			log: first + first, others: map[string]string{"b.out": first}, want: differ + "[2]", avoids: two,
		},
		"each agrees": {
			log: waiting(0, 1) + timedOutAt("15:40:00", 5120, "BROADCAST", 2, 3), want: unexplained, mentions: two,
		},
		"each agrees, on another size": {
			log:  waiting(0, 1) + strings.ReplaceAll(timedOutAt("15:40:00", 5120, "ALLREDUCE", 2, 3), "=8,", "=9,"),
			want: unexplained, mentions: two,
		},
		"only the launcher has times": {
			log: old(0, 9, "ALLREDUCE") + agentFailed("14:23:00", -6, 0) +
				old(1, 9, "BROADCAST") + agentFailed("17:23:00", -6, 1),
			want: unexplained, mentions: two,
		},
		"timeouts, then no memory": {
			log: waiting(0, 1) + agentFailed("14:23:00", -6, 0) + raised(2, outOfMemory) + agentFailed("14:40:00",
				1, 2),
			want: unexplained, mentions: two,
		},
		"an error, then a mismatch": {
			log:  raised(1, outOfMemory) + agentFailed("14:11:00", 1, 1) + first,
			want: "unknown error-raised [1]", mentions: two,
		},
		"a mismatch, then an error": {
			log:  first + agentFailed("14:23:00", -6, 0) + "will restart worker group\n" + raised(3, outOfMemory),
			want: differ + "[2]", mentions: two,
		},
		"one pod after another": {
			log: pod("a", waiting(0)+timedOutAt("15:40:00", 77, "BROADCAST", 0)) +
				pod("b", waiting(1)+timedOutAt("15:40:00", 77, "ALLREDUCE", 1)),
			want: unexplained, mentions: two,
		},
		"one node's file after another's": {
			log: waiting(0, 1) + agentFailed("14:23:09", -6, 0) + timedOut(2, 5120, "BROADCAST") +
				agentFailed("14:23:09", -6, 0),
			want: differ + "[2]", avoids: two,
		},
		"without times": {
			log: old(0, 9, "ALLREDUCE") + old(1, 9, "ALLREDUCE") + "  what():  " + old(1, 9, "ALLREDUCE")[29:] +
				old(1, 4, "ALLREDUCE") + old(0, 4, "BROADCAST"),
			want: unexplained, mentions: two,
		},
		"torchrun's directories": {
			others: map[string]string{
				"x/attempt_0/1/stderr.log": raised(1, outOfMemory), "x/attempt_1/0/stderr.log": waiting(0),
			},
			want: "unknown error-raised [1]", mentions: two,
		},
		"a clean run, then one that shows no call": {
			log: launches("a AllReduce 8;end", "a AllReduce 8;end") +
				strings.NewReplacer(":330", ":770", "0xaaaa", "0xcccc").Replace(launches("", "")),
			want: "unknown nothing-logged []", mentions: words("on run 2"),
		},
		"a clean run, then one that fails": {
			log: launches("a AllReduce 8;end", "a AllReduce 8;end") +
				strings.NewReplacer(":330", ":770", "0xaaaa",
					"0xcccc").Replace(launches("a AllReduce 8", "a AllReduce 9")),
			want: differ + "[0 1]", mentions: words("on run 2"),
		},
	})
}
