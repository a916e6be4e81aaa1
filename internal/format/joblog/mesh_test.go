package joblog_test

import (
	"fmt"
	"slices"
	"testing"
)

// inMesh joins the lines of some ranks, which are in groups of one stride and size.
func inMesh(stride, size int, line func(rank, slot int) string, ranks ...int) (text string) {
	for _, rank := range ranks {
		text += line(rank, rank/stride%size)
	}
	return text
}

var eight = []int{0, 1, 2, 3, 4, 5, 6, 7}

func TestDetailInSubgroups(t *testing.T) {
	sum := func(seq, count int) string {
		return fmt.Sprintf("SequenceNumber=%d, OpType=ALLREDUCE, TensorShape=[%d], TensorDtypes=Float, "+
			"TensorDeviceTypes=TensorOptions(dtype=float (default), device=cpu)", seq, count)
	}
	// Each rank names the first member of its group that differs from it.
	errors := func(stride, size, seq int, counts []int, ranks ...int) string {
		return inMesh(stride, size, func(rank, slot int) string {
			peer := 0
			for counts[rank+(peer-slot)*stride] == counts[rank] {
				peer++
			}
			return detail(rank, slot, sum(seq, counts[rank]), peer, sum(seq, counts[rank+(peer-slot)*stride]))
		}, ranks...)
	}
	absent := func(rank, slot int) string {
		if slot == 0 {
			return raised(rank, "RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 600 ms")
		}
		return raised(rank, fmt.Sprintf("RuntimeError: Rank %d successfully reached monitoredBarrier, but", slot))
	}
	counts := []int{4, 4, 9, 4, 9, 9, 9, 4}
	checkAll(t, map[string]scene{
		"each has its own majority": {
			log: errors(1, 4, 7, counts, eight...), want: differ + "[2 7]", mentions: words("device mesh"),
		},
		"their members alternate": {
			log: errors(2, 4, 7, []int{4, 5, 4, 6, 9, 5, 4, 5}, eight...), want: differ + "[3 4]",
		},
		"the odd ones were ended first": {log: errors(1, 4, 7, counts, 0, 1, 3, 4, 5, 6), want: differ + "[2 7]"},
		"one, whose odd rank is silent": {log: errors(1, 4, 7, counts, 4, 5, 6), want: differ + "[7]"},
		"of two kinds": {
			log: errors(1, 4, 7, counts, 0, 1, 2, 3) +
				errors(2, 4, 90, slices.Concat(counts, []int{4, 0, 4, 0, 9, 0, 4, 0}), 8, 10, 12, 14),
			want: differ + "[2 12]",
		},
		"no mesh fits": {
			log: detail(0, 0, sum(7, 4), 1, sum(7, 9)) + detail(3, 1, sum(7, 9), 0, sum(7, 4)) +
				detail(1, 1, sum(7, 9), 0, sum(7, 4)) + detail(5, 0, sum(7, 4), 1, sum(7, 9)),
			want: "mismatch check-failed []", mentions: words("ranks 1, 3: all_reduce#7 of float32[9]"),
		},
		"members are absent": {
			log: inMesh(1, 4, absent, 0, 1, 3, 4, 5, 7), want: "mismatch call-never-issued [2 6]",
		},
		"one line does not place an absent member": {log: absent(4, 0), want: "unknown communication-failed []"},
	})
}

func TestSubgroupsOfPyTorch23(t *testing.T) {
	lines := func(odd ...int) func(rank, slot int) string {
		return func(rank, slot int) string {
			head, op := fmt.Sprintf("[rank%d]:[E ProcessGroupNCCL.cpp:563] ", rank), "ALLREDUCE"
			if slices.Contains(odd, rank) {
				op = "BROADCAST"
			}
			tag := fmt.Sprintf("[PG 2 Rank %d] ", slot)
			ending := tag + "Process group watchdog thread terminated with exception: " + work(slot, 9, op, 8)
			return head + work(slot, 9, op, 8) + head + tag + "Timeout at NCCL work: 9, last enqueued NCCL work: 9, " +
				"last completed NCCL work: 8.\n" + head + ending + "  what():  " + ending
		}
	}
	checkAll(t, map[string]scene{
		"in the second": {
			log: inMesh(1, 4, lines(6), eight...), want: differ + "[6]", mentions: words("device mesh"),
		},
		"in it alone":               {log: inMesh(1, 4, lines(6), 4, 5, 6, 7), want: differ + "[6]"},
		"their members alternate":   {log: inMesh(2, 4, lines(2, 5), eight...), want: differ + "[2 5]"},
		"each agrees within itself": {log: inMesh(1, 4, lines(4, 5, 6, 7), eight...), want: unexplained},
		"each agrees, alternating":  {log: inMesh(2, 4, lines(1, 3, 5, 7), eight...), want: unexplained},
		"neighbours in two groups":  {log: inMesh(2, 2, lines(2), 1, 2), want: unexplained},
		"two meshes fit":            {log: inMesh(1, 2, lines(5), 4, 5), want: unexplained},
		"by the user's word": {
			log: inMesh(1, 2, lines(5), 4, 5), groups: map[string][]int{"2": {4, 5}}, want: differ + "[4 5]",
		},
	})
}
