package joblog_test

import (
	"fmt"
	"strings"
	"testing"
)

const (
	unexplained = "unknown timeouts-unexplained []"
	differ      = "mismatch members-differ "
)

func inGroup(group string, rank, slot, seq int, op string) string {
	return call{rank, slot, seq, 8, op, group, "14:22:07"}.String()
}

func sized(rank int, op string, count int) string {
	return call{rank, rank, 7, count, op, defaultGroup, "14:22:07"}.String()
}

func TestTimeouts(t *testing.T) {
	pair := initLine(0, "0xa", 0, 2, "0xaaaa") + initLine(1, "0xa", 1, 2, "0xaaaa")
	checkAll(t, map[string]scene{
		"an op differs": {log: waiting(0, 1, 3) + timedOut(2, 5120, "_ALLGATHER_BASE"), want: differ + "[2]"},
		"a size differs": {
			log: sized(0, "ALLREDUCE", 8) + sized(1, "ALLREDUCE", 9) + sized(2, "ALLREDUCE", 8), want: differ + "[1]",
		},
		"sizes that may differ": {log: sized(0, "ALLTOALL_BASE", 8) + sized(1, "ALLTOALL_BASE", 9), want: unexplained},
		"a batch":               {log: sized(0, "COALESCED", 8) + sized(1, "ALLREDUCE", 9), want: unexplained},
		"all agree":             {log: pair + waiting(0, 1), want: unexplained, mentions: words("No rank is silent")},
		"coalesced gathers": {
			log: strings.NewReplacer("Out=8", "Out=24", "Out=9", "Out=27").Replace(
				sized(0, "COALESCED", 8) + sized(1, "COALESCED", 9) + sized(2, "COALESCED", 8)),
			want: differ + "[1]", mentions: words("all_gather#7"),
		},
		"a batch at another number": {
			log: waiting(0, 1) + timedOut(2, 5120, "BROADCAST") + timedOut(3, 77, "COALESCED"), want: differ + "[2]",
		},
		"a silent rank": {
			log: waiting(0, 1, 3), want: unexplained, mentions: words("rank 2 is silent", "DUMP_ON"),
		},
		"a silent last rank": {log: pair + waiting(0), want: unexplained, mentions: words("rank 1 is silent")},
		"numbers differ": {
			log: timedOut(0, 122, "ALLREDUCE") + timedOutAt("14:22:07", 126, "BROADCAST", 1, 2, 3), want: unexplained,
		},
		"a rank is behind": {
			log: waiting(0, 1, 3) + signalled(2, 5119, 5119), want: "mismatch call-never-issued [2]",
			mentions: words("5119"),
		},
		"a rank has issued nothing": {
			log: timedOut(0, 1, "ALLREDUCE") + signalled(1, -1, -1), want: "mismatch call-never-issued [1]",
		},
		"a signalled rank has joined": {log: waiting(0, 1) + signalled(2, 5120, 5119), want: unexplained},
		"counters are the default group's": {
			log: inGroup("5(tp)", 0, 0, 90, "ALLREDUCE") + signalled(0, 3, 3) + signalled(1, 3, 3), want: unexplained,
		},
		"a rank that is behind waits elsewhere": {
			log: waiting(0, 1) + inGroup("5(tp)", 2, 0, 90, "ALLREDUCE") + signalled(2, 5119, 5119), want: unexplained,
		},
		"ranks count within a group": {
			log: inGroup("5(tp)", 4, 0, 9, "ALLREDUCE") + inGroup("5(tp)", 5, 1, 9, "ALLREDUCE") +
				inGroup("5(tp)", 6, 2, 9, "BROADCAST"),
			want: differ + "[6]", mentions: words("tp (5)"),
		},
		"two groups at one number": {
			log: inGroup("5(tp)", 0, 0, 9, "ALLREDUCE") + inGroup("6(tp)", 2, 0, 9, "BROADCAST"), want: unexplained,
		},
		"two groups of one name": {
			log: inGroup("5(tp)", 0, 0, 9, "ALLREDUCE") + inGroup("5(tp)", 2, 0, 9, "BROADCAST"), want: unexplained,
		},
		"subgroups without names": {
			log:  head(2, "14:22:07") + work(0, 9, "ALLREDUCE", 8) + head(5, "14:22:07") + work(1, 9, "BROADCAST", 8),
			want: unexplained,
		},
		"both send":          {log: pair + timedOutAt("14:22:07", 41, "SEND", 0, 1), want: "deadlock hang-cycle [0 1]"},
		"both send, of some": {log: timedOutAt("14:22:07", 41, "SEND", 0, 1), want: unexplained},
		"both receive, by the user's word": {
			log:    inGroup("7(pp)", 2, 0, 4, "RECV") + inGroup("7(pp)", 6, 1, 9, "RECV"),
			groups: map[string][]int{"7": {2, 6}}, want: "deadlock hang-cycle [2 6]",
		},
		"a send and a receive": {log: pair + timedOut(0, 41, "SEND") + timedOut(1, 17, "RECV"), want: unexplained},
		"2.0, an op differs": {
			log: old(0, 9, "ALLREDUCE") + old(1, 9, "ALLGATHER") + old(2, 9, "ALLREDUCE"), want: differ + "[1]",
		},
		"2.0, each pending call": {
			log:  old(0, 10, "BROADCAST") + old(0, 9, "ALLREDUCE") + old(1, 9, "ALLREDUCE") + old(1, 10, "BROADCAST"),
			want: unexplained,
		},
		"2.0, numbers differ": {log: old(0, 9, "ALLREDUCE") + old(1, 12, "ALLGATHER"), want: unexplained},
		"2.0, a shape differs": {
			log: strings.ReplaceAll(old(0, 9, "ALLREDUCE,@2]")+old(1, 9, "ALLREDUCE,@3]")+old(2, 9, "ALLREDUCE,@2]"),
				"@", " TensorShape=[4, "),
			want: differ + "[1]",
		},
		"2.0, srun's tasks in a subgroup": {
			log:  "4: " + old(0, 9, "ALLREDUCE") + "5: " + old(1, 9, "BROADCAST"),
			want: "unknown timeouts-unexplained []", mentions: words("rank 4 waits in all_reduce",
				"rank 5 waits in broadcast"),
		},
		"calls that cannot be compared are not said to agree": {
			log:  strings.ReplaceAll(old(0, 9, "ALLREDUCE")+old(1, 9, "BROADCAST"), "SeqNum=9, ", ""),
			want: unexplained, mentions: words("rank 1 waits in broadcast of"), avoids: words("agree"),
		},
		"a paste has lost its first bracket": {
			log: waiting(0, 1) + timedOut(2, 5120, "BROADCAST")[1:], want: differ + "[2]",
		},
		"a rank that prints its counters is not silent": {
			log: waiting(0, 1) + signalled(2, 5120, 5120), want: unexplained,
			mentions: words("rank 2: last enqueued work 5120"), avoids: words("rank 2 is silent"),
		},
		"counters alone": {
			log: signalled(0, 5123, 5119) + signalled(1, 5119, 5119), want: unexplained, mentions: words("5123"),
		},
		"the watchdog is stuck": {
			log: head(1, "14:22:07") +
				"ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress.\n",
			want: "unknown communication-failed []", mentions: words("got stuck"),
		},
		"blocking wait": {
			log: waiting(0, 1) + head(2, "14:22:07") +
				"[Rank 2] Work WorkNCCL(SeqNum=5120, OpType=BROADCAST, NumelIn=8, " +
				"NumelOut=8, Timeout(ms)=600000) timed out in blocking wait.\n",
			want: differ + "[2]",
		},
		"a stack": {
			log: waiting(0, 1) + timedOut(2, 5120, "BROADCAST") + head(2, "14:22:07") +
				"Stack trace of the failed collective: \n#0 broadcast from " +
				"/lib/torch/distributed/distributed_c10d.py:3068\n" +
				"#1 save from /app/train.py:77\n\n",
			want: differ + "[2]", mentions: words("/app/train.py:77 in save"),
		},
		"Ray": {
			log:  waiting(3) + strings.ReplaceAll(waiting(5), "\n", "\x1b[32m [repeated 7x across cluster]\x1b[0m\n"),
			want: unexplained, mentions: words("RAY_DEDUP_LOGS=0"), avoids: words("silent"),
		},
	})
}

func desync(seq int, body string) string {
	return fmt.Sprintf("\n\t - [0] Timeout at collective: ALLREDUCE, #%d\n\t - To our best knowledge, %s\n", seq, body)
}

func TestDesyncReports(t *testing.T) {
	const lagging = "the lagging/dead/mismatched ranks that caused the desync are:\n\t     "
	const snapshot = "\n\t - Snapshot of ranks' latest states:\n\t   "
	behind := lagging + "[3] finished collective #5119, but didn't join collective #5120 (count from 1)"
	checkAll(t, map[string]scene{
		"a rank did not join": {
			log: waiting(0) + desync(5120, behind+snapshot+"#5119 finished ranks:\n\t     [3] finished BROADCAST\n"+
				"\t   #5120 started ranks:\n\t     [0, 1, 2] started ALLREDUCE"),
			want: "mismatch call-never-issued [3]", mentions: words("ranks 0-2", "5119"),
		},
		"the report alone": {log: desync(5120, behind), want: "mismatch call-never-issued [3]"},
		"never joined any": {
			log: timedOut(0, 1, "ALLREDUCE") + desync(1,
				"ranks [1, 2] are the lagging ranks that caused this timeout. They never joined any collectives"),
			want: "mismatch call-never-issued [1 2]",
		},
		"another op": {
			log: waiting(0) + desync(5120, lagging+"- [0, 1, 2] joined but didn't finish collective #5120 (count "+
				"from 1)"+
				snapshot+"#5120 started ranks:\n\t     [0, 2] started ALLREDUCE\n\t     [1] started _ALLGATHER_BASE"),
			want: differ + "[1]",
		},
		"sizes differ, and one is not shown": {
			log: sized(0, "ALLREDUCE", 8) + sized(1, "ALLREDUCE", 9) + sized(2, "ALLREDUCE", 8) + desync(7,
				lagging+"- [0, 1, 2, 3] joined but didn't finish collective #7 (count from 1)"),
			want: differ + "[1]",
		},
		"all joined": {
			log: waiting(0) + desync(5120, lagging+"- [0, 1] joined but didn't finish collective #5120 (count "+
				"from 1)"+
				snapshot+"#5120 started ranks:\n\t     [0, 1] started ALLREDUCE"),
			want: unexplained, mentions: words("No rank is silent"),
		},
		"one did not finish": {
			log: waiting(0) + desync(5120, lagging+"- [2] joined but didn't finish collective #5119 (count from 1)"+
				snapshot+"#5119 started ranks:\n\t     [2] started ALLREDUCE\n"+
				"\t   #5120 started ranks:\n\t     [0, 1] started ALLREDUCE"),
			want: "unknown rank-lags [2]",
		},
		"in a copy of the world": {
			log:  inGroup("1", 0, 0, 5120, "ALLREDUCE") + desync(5120, behind) + inGroup("1", 1, 1, 5120, "ALLREDUCE"),
			want: "mismatch call-never-issued [3]", mentions: words("its number in the job"),
		},
		"in a subgroup": {
			log:  inGroup("5(tp)", 4, 0, 5120, "ALLREDUCE") + desync(5120, behind),
			want: unexplained, mentions: words("[3] finished collective #5119"),
		},
		"in a subgroup that the user lists": {
			log:    inGroup("5(tp)", 4, 0, 5120, "ALLREDUCE") + desync(5120, behind),
			groups: map[string][]int{"5": {4, 5, 6, 7}}, want: "mismatch call-never-issued [7]",
		},
	})
}

// These lines are from the bug reports that they are named for.
func TestPublicReports(t *testing.T) {
	const caught = " Watchdog caught collective operation timeout: WorkNCCL("
	checkAll(t, map[string]scene{
		"pytorch/pytorch#20630": {
			log: "[rank2]:[E ProcessGroupNCCL.cpp:563] [Rank 2]" + caught +
				"SeqNum=4084, OpType=ALLREDUCE, NumelIn=4821568, " +
				"NumelOut=4821568, Timeout(ms)=600000) ran for 600077 milliseconds before timing out.\n" +
				"[rank1]:[E ProcessGroupNCCL.cpp:563] [Rank 1]" + caught +
				"SeqNum=4084, OpType=ALLREDUCE, NumelIn=4821568, " +
				"NumelOut=4821568, Timeout(ms)=600000) ran for 600095 milliseconds before timing out.\n" +
				"[rank3]:[E ProcessGroupNCCL.cpp:563] [Rank 3]" + caught +
				"SeqNum=4084, OpType=BROADCAST, NumelIn=56623104, " +
				"NumelOut=56623104, Timeout(ms)=600000) ran for 600059 milliseconds before timing out.\n" +
				"[rank3]:[E ProcessGroupNCCL.cpp:1537] [PG 0 Rank 3] Timeout at NCCL work: 4084, " +
				"last enqueued NCCL work: 4084, last completed NCCL work: 4083.\n",
			want: differ + "[3]",
		},
		"vllm-project/vllm#6042": {
			log: "[36m(RayWorkerWrapper pid=489968) [rank1]:[E ProcessGroupNCCL.cpp:563] [Rank 1]" + caught +
				"SeqNum=1, " +
				"OpType=ALLREDUCE, NumelIn=1572864, NumelOut=1572864, Timeout(ms)=600000) ran for 600021 " +
				"milliseconds\n" +
				"(RayWorkerWrapper pid=489968) [rank1]:[E ProcessGroupNCCL.cpp:1537] [PG 1 Rank 1] Timeout at NCCL " +
				"work: 1, " +
				"last enqueued NCCL work: 1, last completed NCCL work: 93459313471793.\n",
			want: unexplained, mentions: words("rank 1 waits in all_reduce#1 of group 1", "rank 0 is silent"),
		},
		"pytorch/pytorch#122850": {
			log: "[rank0]:[E327 17:04:16.986381360 ProcessGroupNCCL.cpp:565] [Rank 0]\n" +
				"Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2,\n" +
				"OpType=ALLREDUCE, NumelIn=12, NumelOut=12, Timeout(ms)=1000) ran for\n1099 milliseconds before " +
				"timing out.\n" +
				"[rank0]:[E327 17:04:16.988036373 ProcessGroupNCCL.cpp:1582] [PG 0 Rank\n" +
				"0] Timeout at NCCL work: 2, last enqueued NCCL work: 2, last completed\n   NCCL work: 1.\n",
			want: unexplained, mentions: words("all_reduce#2 of group 0", "[12]"),
		},
		"sgl-project/sglang#1693": {
			log: "  what():  [PG 3 Rank 5] Process group watchdog thread terminated with exception: [Rank 5]" + caught +
				"SeqNum=9141, OpType=_ALLGATHER_BASE, NumelIn=19008, NumelOut=152064, Timeout(ms)=600000) ran for " +
				"600020 m\n",
			want: unexplained, mentions: words("rank 5 waits in all_gather#9141 of group 3"),
		},
		"horovod/horovod#1012": {
			log: "[1,0]<stderr>:[2019-04-13 13:55:31.858146: W horovod/common/operations.cc[1,0]<stderr>::588] " +
				"HorovodBroadcast_conv2d_1_kernel_0 [missing ranks: 1]\n" +
				"[1,0]<stderr>:[2019-04-13 13:55:31.858168: W horovod/common/operations.cc:588] " +
				"HorovodBroadcast_conv2d_bias_Momentum_0 [missing ranks: 1]\n",
			want: "mismatch tensors-stalled [1]", mentions: words("conv2d_1_kernel_0", "conv2d_bias"),
		},
		"horovod/horovod#336": {
			log:  "Stalled ops: HorovodAllreduce_loss_Mean_0 [ready ranks: 3], Conv2D_grad [ready ranks: 2, 0, 1]\n",
			want: "mismatch tensors-stalled [3]",
		},
	})
}
