package live_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/internal/format/record/recordtest"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "200")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// drawGroups declares some groups on their members, and returns the members of each with its number on each rank.
func drawGroups(t *rapid.T, r *run) (members [][]int, ids []map[int]int) {
	all := make([]int, len(r.Ranks))
	for i := range all {
		all[i] = i
	}
	members, ids = [][]int{all}, []map[int]int{{}}
	for g := range rapid.IntRange(0, 2).Draw(t, "groups") {
		list := rapid.Permutation(all).Draw(t, "members")[:rapid.IntRange(2, len(all)).Draw(t, "size")]
		members, ids = append(members, list), append(ids, map[int]int{})
		for _, rank := range list {
			ids[g+1][rank] = r.Ranks[rank].Group(fmt.Sprint(g+1), list...)
		}
	}
	return members, ids
}

// drawCollective returns the op of each slot.
func drawCollective(t *rapid.T, n int) []op {
	kinds := []string{"allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "gather"}
	kind, uneven := rapid.SampledFrom(kinds).Draw(t, "kind"), rapid.Bool().Draw(t, "uneven")
	counts := rapid.SliceOfN(rapid.SliceOfN(rapid.Int64Range(1, 3), n, n), n, n).Draw(t, "counts")
	total := func(counts []int64) (sum int) {
		for _, c := range counts {
			sum += int(c)
		}
		return sum
	}
	ops := make([]op, n)
	for slot := range ops {
		o := op{Kind: kind, Tensors: recordtest.Floats(2 * n)}
		switch {
		case kind == "broadcast" || kind == "gather":
			o.Root = new(int(counts[0][0]) % n)
		case kind == "allreduce":
			o.Reduce = "sum"
		case !uneven:
		case kind == "allgather":
			o.Recv, o.Tensors = counts[0], recordtest.Floats(int(counts[0][slot]))
		case kind == "reducescatter":
			o.Send, o.Tensors = counts[0], recordtest.Floats(total(counts[0]))
		default:
			o.Send, o.Tensors = counts[slot], recordtest.Floats(total(counts[slot]))
			for from := range n {
				o.Recv = append(o.Recv, counts[from][slot])
			}
		}
		ops[slot] = o
	}
	return ops
}

func corrupt(t *rapid.T, o op, n int) op {
	switch way := rapid.IntRange(0, 2).Draw(t, "way"); {
	case way == 0:
		return op{Kind: "barrier"}
	case way == 1:
		o.Tensors = slices.Clone(o.Tensors)
		o.Tensors[0].DType = "int32"
	case o.Root != nil:
		o.Root = new((*o.Root + 1) % n)
	case o.Reduce != "":
		o.Reduce = "max"
	case o.Recv != nil:
		o.Recv = slices.Clone(o.Recv)
		o.Recv[rapid.IntRange(0, n-1).Draw(t, "from")]++
	case o.Send != nil:
		o.Send = slices.Clone(o.Send)
		o.Send[0], o.Send[1] = o.Send[0]+1, o.Send[1]-1
	default:
		o.Tensors = recordtest.Floats(3 * n)
	}
	return o
}

// However the records arrive, a job is faulted exactly if one of its calls was corrupted. Since the
// records are also judged afterwards with all their calls, the quick tests must agree with package program.
func TestCorruptionIsFoundAndNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRun(t, rapid.IntRange(2, 5).Draw(t, "ranks"), rapid.Bool().Draw(t, "streamed"))
		members, ids := drawGroups(t, r)
		steps := rapid.IntRange(1, 80).Draw(t, "steps")
		bad, guilty := rapid.IntRange(0, 2*steps).Draw(t, "bad"), -1
		for step := range steps {
			g := rapid.IntRange(0, len(members)-1).Draw(t, "group")
			ops := drawCollective(t, len(members[g]))
			if step == bad {
				slot := rapid.IntRange(0, len(ops)-1).Draw(t, "slot")
				ops[slot], guilty = corrupt(t, ops[slot], len(ops)), members[g][slot]
			}
			for slot, rank := range members[g] {
				r.Ranks[rank].Run(call{Group: ids[g][rank], OpFields: ops[slot], Line: step % 3})
			}
			p := rapid.SampledFrom(r.Ranks).Draw(t, "heard")
			if r.hear(p); step%7 == 0 {
				p.NextSegment()
				r.take(r.judge.Check(r.Now))
			}
		}
		r.exit().finish()
		if (guilty >= 0) != (r.findings != nil) || guilty >= 0 && !slices.Contains(r.suspects, guilty) {
			t.Fatalf("rank %d is guilty, but:\n%s", guilty, r.text)
		}
	})
}

// A blocking is one call of a rank that waits for each.
type blocking struct {
	call
	queue   string
	members []int
}

// play runs blocking calls until no rank can move, and returns how many each has finished.
// A rank with a limit goes to sleep after so many.
func play(programs [][]blocking, limits map[int]int) []int {
	done := make([]int, len(programs))
	head := func(rank int) string {
		if limit, sleeps := limits[rank]; done[rank] == len(programs[rank]) || sleeps && done[rank] == limit {
			return ""
		}
		return programs[rank][done[rank]].queue
	}
	for moved := true; moved; {
		moved = false
		for rank := range programs {
			if head(rank) == "" {
				continue
			}
			c := programs[rank][done[rank]]
			if !slices.ContainsFunc(c.members, func(m int) bool { return head(m) != c.queue }) {
				for _, m := range c.members {
					done[m]++
				}
				moved = true
			}
		}
	}
	return done
}

// A job is ended exactly if it hangs, and no rank is asleep. A job that would finish is never faulted.
func TestStuckAgainstAnInterpreter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRun(t, rapid.IntRange(2, 5).Draw(t, "ranks"), false)
		members, ids := drawGroups(t, r)
		programs := make([][]blocking, len(r.Ranks))
		for range rapid.IntRange(1, 8).Draw(t, "calls") {
			g := rapid.IntRange(0, len(members)).Draw(t, "group")
			if g < len(members) {
				for _, rank := range members[g] {
					c := blocking{call{Group: ids[g][rank]}, fmt.Sprint(g), members[g]}
					programs[rank] = append(programs[rank], c)
				}
				continue
			}
			ends := rapid.Permutation(members[0]).Draw(t, "ends")[:2]
			for i, kind := range []string{"send", "recv"} {
				c := blocking{transfer(kind, ends[1-i]), fmt.Sprint(ends), ends}
				programs[ends[i]] = append(programs[ends[i]], c)
			}
		}
		odd := rapid.IntRange(0, len(programs)-1).Draw(t, "odd")
		programs[odd] = rapid.Permutation(programs[odd]).Draw(t, "order")
		limits := map[int]int{}
		if sleeper := rapid.IntRange(0, 2*len(programs)).Draw(t, "sleeper"); sleeper < len(programs) {
			limits[sleeper] = rapid.IntRange(0, len(programs[sleeper])).Draw(t, "limit")
		}

		stands, asleep, hangs := map[int]stand{}, false, false
		var waiting []int
		for rank, done := range play(programs, limits) {
			p := r.Ranks[rank]
			for _, c := range programs[rank][:done] {
				p.Run(c.call)
			}
			switch limit, sleeps := limits[rank]; {
			case sleeps && done == limit:
				stands[rank], asleep = busy, true
			case done == len(programs[rank]):
				p.Exit(live.End{})
			default:
				p.Block(programs[rank][done].call)
				stands[rank], waiting = blocked, append(waiting, rank)
			}
			hangs = hangs || play(programs, nil)[rank] < len(programs[rank])
		}
		r.pass(6*time.Second, stands)
		switch {
		case !hangs:
			r.expect("").expectRanks("those ended", r.ended)
		case asleep:
			r.expectRanks("those ended", r.ended)
		default:
			r.expectRanks("those ended", r.ended, waiting...)
			if first(r.findings) != "hang-cycle" {
				t.Fatalf("%s", r.text)
			}
			r.finish()
		}
	})
}
