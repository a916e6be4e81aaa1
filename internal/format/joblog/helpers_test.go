package joblog_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/schedule"
)

// These write lines as PyTorch 2.7 and NCCL 2.26 do.

func head(rank int, clock string) string {
	return fmt.Sprintf("[rank%d]:[E311 %s.132589490 ProcessGroupNCCL.cpp:632] ", rank, clock)
}

func work(slot, seq int, op string, count int) string {
	return fmt.Sprintf("[Rank %d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=%d, OpType=%s, "+
		"NumelIn=%d, NumelOut=%[4]d, Timeout(ms)=600000) ran for 6000%02d milliseconds before timing out.\n",
		slot, seq, op, count, slot%100)
}

// A call is one on which a rank times out.
type call struct {
	rank, slot, seq, count int
	op, group, clock       string
}

func (c call) String() string {
	tag := fmt.Sprintf("[PG ID 0 PG GUID %s Rank %d] ", c.group, c.slot)
	timeout, h := work(c.slot, c.seq, c.op, c.count), head(c.rank, c.clock)
	return h + timeout + h + tag + fmt.Sprintf(" failure detected by watchdog at work sequence id: %d "+
		"PG status: last enqueued work: %[1]d, last completed work: %d\n", c.seq, c.seq-1) +
		h + tag + "Process group watchdog thread terminated with exception: " + timeout
}

const defaultGroup = "0(default_pg)"

func timedOutAt(clock string, seq int, op string, ranks ...int) (text string) {
	for _, rank := range ranks {
		text += call{rank, rank, seq, 8, op, defaultGroup, clock}.String()
	}
	return text
}

func timedOut(rank, seq int, op string) string { return timedOutAt("14:22:07", seq, op, rank) }

// waiting is ranks that time out in one all-reduce.
func waiting(ranks ...int) string { return timedOutAt("14:22:07", 5120, "ALLREDUCE", ranks...) }

func signalled(rank, enqueued, completed int) string {
	return head(rank, "14:22:08") + fmt.Sprintf("[PG ID 0 PG GUID 0(default_pg) Rank %d] Received a dump signal "+
		"due to a collective timeout from  rank 1 and we will try our best to dump the debug info. "+
		"Last enqueued NCCL work: %d, last completed NCCL work: %d.This is most likely caused by incorrect usages\n",
		rank, enqueued, completed)
}

// old is a timeout as PyTorch 2.0 prints it.
func old(slot, seq int, op string) string {
	return fmt.Sprintf("[E ProcessGroupNCCL.cpp:828] [Rank %d] Watchdog caught collective operation timeout: "+
		"WorkNCCL(SeqNum=%d, OpType=%s, Timeout(ms)=1800000) ran for 180258%[1]d milliseconds before timing out.\n",
		slot, seq, op)
}

func traceback(exception string) string {
	return "Traceback (most recent call last):\n  File \"train.py\", line 88, in step\n    loss.backward()\n" +
		"  File \"/opt/site-packages/torch/_tensor.py\", line 648, in backward\n    raise ValueError(x)\n" + exception +
		"\n"
}

const outOfMemory = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"

func raised(rank int, exception string) string {
	return prefixed(fmt.Sprintf("[rank%d]: ", rank), traceback(exception))
}

func agentFailed(clock string, code, local int) string {
	return fmt.Sprintf("E0311 %s.974000 21 torch/distributed/elastic/multiprocessing/api.py:874] "+
		"failed (exitcode: %d) local_rank: %d (pid: 40%[3]d) of binary: python\n", clock, code, local)
}

func prefixed(prefix, text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(prefix + line)
	}
	return b.String()
}

func nccl(rank int) string {
	return fmt.Sprintf("node%d:%d:%d [%d] NCCL INFO ", rank/8, 3300+rank%8, 3390+rank%8, rank%8)
}

func initLine(rank int, address string, slot, size int, id string) string {
	return nccl(rank) + fmt.Sprintf("ncclCommInitRankConfig comm %s rank %d nranks %d cudaDev %d nvmlDev %[4]d "+
		"busId %[4]d8000 commId %s - Init COMPLETE\n", address, slot, size, rank%8, id)
}

func callLine(rank int, address string, size int, name string, count, root int) string {
	return nccl(rank) + fmt.Sprintf("%s: opCount 0 sendbuff 0x7fdefe1dfe00 recvbuff 0x7fdefe1dfe00 count %d "+
		"datatype 7 op 0 root %d comm %s [nranks=%d] stream 0x5603ab2d6690\n", name, count, root, address, size)
}

// launches writes the log of ranks that are all in the communicators a and b. Each makes calls such
// as "a AllReduce 8" or "b Send 8 1", with ";" between them; "end" destroys the communicators.
func launches(ranks ...string) (text string) {
	for rank, calls := range ranks {
		text += initLine(rank, "0xa", rank, len(ranks), "0xaaaa") + initLine(rank, "0xb", rank, len(ranks), "0xbbbb")
		var lines strings.Builder
		for call := range strings.FieldsFuncSeq(calls, func(r rune) bool { return r == ';' }) {
			var comm, name string
			var count, root int
			if _, _ = fmt.Sscan(call, &comm, &name, &count, &root); comm != "end" {
				lines.WriteString(callLine(rank, "0x"+comm, len(ranks), name, count, root))
				continue
			}
			for _, comm := range "ab" {
				fmt.Fprintf(&lines, "%scomm 0x%c rank %d nranks %d cudaDev %[3]d busId 8000 - Destroy COMPLETE\n",
					nccl(rank), comm, rank, len(ranks))
			}
		}
		text += lines.String()
	}
	return text
}

// A scene is some logs, and the right answer.
type scene struct {
	log    string
	others map[string]string // further files, by name
	groups map[string][]int
	// want is the verdict, the code of the first finding and the suspects, as in "mismatch rank-failed [2]".
	want             string
	mentions, avoids []string
}

func (s scene) report(t testing.TB) *schedule.Report {
	t.Helper()
	var files []graphfile.File
	if s.log != "" {
		files = append(files, graphfile.File{Name: "job.log", Data: []byte(s.log)})
	}
	for _, name := range slices.Sorted(maps.Keys(s.others)) {
		files = append(files, graphfile.File{Name: name, Data: []byte(s.others[name])})
	}
	set, err := graphfile.Options{Groups: s.groups}.Join(files...)
	if err != nil {
		t.Fatal(err)
	}
	report, err := schedule.Verify(set.Graph(), schedule.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func answer(r *schedule.Report) string {
	code, suspects := "-", []int{}
	if len(r.Findings) > 0 {
		code = r.Findings[0].Code
	}
	for _, s := range r.Suspects {
		suspects = append(suspects, s.Rank)
	}
	return fmt.Sprint(r.Verdict, " ", code, " ", suspects)
}

func (s scene) check(t *testing.T) {
	t.Helper()
	report := s.report(t)
	text := report.String()
	if got := answer(report); got != s.want {
		t.Errorf("got %q, want %q:\n%s", got, s.want, text)
	}
	for _, word := range s.mentions {
		if !strings.Contains(text, word) {
			t.Errorf("no mention of %q in\n%s", word, text)
		}
	}
	for _, word := range s.avoids {
		if strings.Contains(text, word) {
			t.Errorf("%q is in\n%s", word, text)
		}
	}
}

func checkAll(t *testing.T, scenes map[string]scene) {
	for name, s := range scenes {
		t.Run(name, s.check)
	}
}

func words(list ...string) []string { return list }
