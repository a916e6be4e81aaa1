package flight

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/format"
)

// This file simulates a job with tensor, pipeline, data and expert parallelism, and writes its
// dumps as NCCL's recorder would. It shares no code with the reader or with package trace.

type simGroup struct {
	name, description string
	ranks             []int
}

// A simCall is a collective, a transfer or a batch of transfers.
type simCall struct {
	group *simGroup
	name  string // of a collective
	size  int
	parts []*simPart
	batch bool
	async bool // later calls do not wait for it
	sync  bool // the CPU first waits for all that is not async, as it does to read an all-to-all's splits

	started bool
}

// A simPart is one rank's part in a collective or in a transfer.
type simPart struct {
	call     *simCall
	kind     string // "send" or "recv", if it is a transfer
	peer     int
	with     *[]*simPart
	finished bool
}

func (c *simCall) finished() bool {
	return !slices.ContainsFunc(c.parts, func(p *simPart) bool { return !p.finished })
}

type simRank struct {
	calls  []*simCall
	issued int
	// The CPU issues no call from cpuStops on, the GPU runs none from gpuStops on, and
	// those from staleFrom on are never seen to finish.
	cpuStops, gpuStops, staleFrom int
	crashed                       bool
}

type simJob struct {
	tp, dp, pp int
	experts    bool
	transfers  string // "blocking", "overlapped", "batched", "batched singly", or "mixed": only forward ones batched
	buffered   bool   // a send finishes without its receive
	ranks      []*simRank
	groups     []*simGroup
	meetings   map[string]*[]*simPart
	counts     map[string]int
}

func newSimJob(r *rand.Rand) *simJob {
	j := &simJob{
		tp: 1 << r.IntN(3), dp: 1 + r.IntN(3), pp: 1 + r.IntN(4), experts: r.IntN(2) == 0, buffered: r.IntN(3) == 0,
		transfers: []string{"blocking", "overlapped", "batched", "batched singly", "mixed"}[r.IntN(5)],
		meetings:  map[string]*[]*simPart{}, counts: map[string]int{},
	}
	for j.tp*j.dp*j.pp < 3 {
		j.dp++
	}
	n, stage := j.tp*j.dp*j.pp, j.tp*j.dp
	world := j.split("default_pg", n, func(int) int { return 0 })
	tp := j.split("TENSOR", n, func(rank int) int { return rank / j.tp })
	pp := j.split("PIPELINE", n, func(rank int) int { return rank % stage })
	dp := j.split("DATA", n, func(rank int) int { return rank/stage*j.tp + rank%j.tp })
	ep := j.split("EXPERT", n, func(rank int) int { return rank / stage })
	for rank := range n {
		j.ranks = append(j.ranks, &simRank{})
		layer := func() {
			j.collective(rank, tp[rank], "_all_gather_base", 64)
			if j.experts {
				j.collective(rank, ep[rank], "all_to_all", 100+rank).sync = true
			}
			j.collective(rank, tp[rank], "_reduce_scatter_base", 128)
		}
		for range 3 {
			j.collective(rank, tp[rank], "broadcast", 8)
			for _, direction := range []int{stage, stage, -stage, -stage} { // two microbatches, forward and back
				j.transfer(rank, pp[rank], "recv", rank-direction, n)
				layer()
				j.transfer(rank, pp[rank], "send", rank+direction, n)
			}
			j.collective(rank, dp[rank], "all_reduce", 4096)
			j.collective(rank, pp[rank], "all_reduce", 2)
			j.collective(rank, world[rank], "scatter", 3)
			j.collective(rank, world[rank], "all_reduce", 1).sync = true
		}
		end := len(j.ranks[rank].calls)
		j.ranks[rank].cpuStops, j.ranks[rank].gpuStops, j.ranks[rank].staleFrom = end, end, end
	}
	return j
}

// split makes a group for each colour, and returns that of each rank.
func (j *simJob) split(description string, n int, colour func(rank int) int) (of []*simGroup) {
	made := map[int]*simGroup{}
	for rank := range n {
		g := made[colour(rank)]
		if g == nil {
			g = &simGroup{name: fmt.Sprint(len(j.groups)), description: description}
			made[colour(rank)], j.groups = g, append(j.groups, g)
		}
		g.ranks, of = append(g.ranks, rank), append(of, g)
	}
	return of
}

// add gives a rank a call with one part, which meets those at the same position of its channel.
func (j *simJob) add(rank int, c *simCall, part *simPart, channel string) *simCall {
	mine := fmt.Sprint(rank, channel)
	j.counts[mine]++
	meeting := fmt.Sprint(channel, j.counts[mine])
	if j.meetings[meeting] == nil {
		j.meetings[meeting] = new([]*simPart)
	}
	part.call, part.with, c.parts = c, j.meetings[meeting], []*simPart{part}
	*part.with = append(*part.with, part)
	j.ranks[rank].calls = append(j.ranks[rank].calls, c)
	return c
}

func (j *simJob) collective(rank int, g *simGroup, name string, size int) *simCall {
	c := &simCall{group: g, name: name, size: size}
	if len(g.ranks) == 1 {
		return c
	}
	return j.add(rank, c, &simPart{}, " "+g.name+" ")
}

func (j *simJob) transfer(rank int, g *simGroup, kind string, peer, n int) {
	if peer < 0 || peer >= n {
		return
	}
	from, to := rank, peer
	if kind == "recv" {
		from, to = peer, rank
	}
	c := &simCall{group: g, size: 32, batch: strings.HasPrefix(j.transfers, "batched")}
	c.batch = c.batch || j.transfers == "mixed" && from < to
	c.async = (j.transfers == "overlapped" || j.transfers == "mixed" && !c.batch) && kind == "send"
	j.add(rank, c, &simPart{kind: kind, peer: peer}, fmt.Sprintf(" %d>%d ", from, to))
	// A send and the receive after it make one batch.
	calls := j.ranks[rank].calls
	if last := len(calls) - 1; j.transfers == "batched" && kind == "recv" && last > 0 && calls[last-1].batch &&
		calls[last-1].parts[0].kind == "send" {
		c.parts[0].call = calls[last-1]
		calls[last-1].parts, j.ranks[rank].calls = append(calls[last-1].parts, c.parts...), calls[:last]
	}
}

// run plays the job until nothing moves.
func (j *simJob) run() {
	for moved := true; moved; {
		moved = false
		for _, rank := range j.ranks {
			free := true // all earlier calls that block have finished
			for i, c := range rank.calls[:rank.cpuStops] {
				if i == rank.issued && (free || !c.sync) {
					rank.issued, moved = i+1, true
				}
				if i < min(rank.issued, rank.gpuStops) && free && !c.started {
					c.started, moved = true, true
				}
				for _, p := range c.parts {
					if !p.finished && c.started && j.meets(p) {
						p.finished, moved = true, true
					}
				}
				free = free && (c.async || c.finished())
			}
		}
	}
}

func (j *simJob) meets(p *simPart) bool {
	differs := func(other *simPart) bool {
		return !other.call.started || other.call.size != p.call.size && p.call.name != "all_to_all"
	}
	return j.buffered && p.kind == "send" || !slices.ContainsFunc(*p.with, differs)
}

// A cut says how dumps are recorded, and what they leave out.
type cut struct {
	numbering  string // "2.4", "2.8" or "nccl2"
	onlyActive bool
	ring       int  // the entries that are kept, or 0 for all
	timing     bool // entries may be "started"
	stacks     bool
}

func (j *simJob) dumps(c cut) (files []format.File) {
	for number, rank := range j.ranks {
		if !rank.crashed {
			data, _ := json.Marshal(j.dump(number, c))
			files = append(files, format.File{Name: fmt.Sprint("rank_", number), Rank: number, Data: data})
		}
	}
	return files
}

type object = map[string]any

func (j *simJob) dump(number int, how cut) object {
	type counters struct{ collective, p2p, op int }
	rank, counts := j.ranks[number], map[*simGroup]*counters{}
	config, status, entries := object{}, map[string]object{}, []object{}
	others := func(g *simGroup) bool { return !slices.Contains(g.ranks, number) }
	mine := slices.DeleteFunc(slices.Clone(j.groups), others)
	backend := map[bool]string{false: "nccl:", true: "nccl2:"}[how.numbering == "nccl2"]
	for i, c := range rank.calls[:rank.issued] {
		g, id := c.group, slices.Index(mine, c.group)
		if counts[g] == nil {
			ranks, _ := json.Marshal(g.ranks)
			counts[g], config[g.name] = &counters{}, object{"desc": g.description, "ranks": string(ranks)}
			status[fmt.Sprint(id)] = object{"last_completed_collective": "-1"}
		}
		n, state := counts[g], "scheduled"
		if c.finished() && i < rank.staleFrom {
			state = "completed"
		} else if c.started && i < rank.staleFrom && how.timing {
			state = "started"
		}
		record := func(name, state string, in, out [][]int) {
			entries = append(entries, object{
				"record_id": len(entries), "pg_id": id, "process_group": []string{g.name, g.description},
				"collective_seq_id": n.collective, "p2p_seq_id": n.p2p, "op_id": n.op, "profiling_name": backend + name,
				"input_sizes": in, "output_sizes": out, "state": state, "retired": state == "completed",
			})
			if how.stacks {
				caller := map[bool]string{false: "wrapper", true: "batch_isend_irecv"}[c.batch]
				entries[len(entries)-1]["frames"] = []object{
					{"name": caller, "filename": "/venv/torch/distributed/distributed_c10d.py", "line": 9},
					{"name": "main", "filename": "train.py", "line": 3},
				}
			}
		}
		seq, tensor := &n.p2p, [][]int{{c.size}}
		if c.name != "" || c.batch && how.numbering == "2.4" {
			seq = &n.collective
		}
		for k, p := range c.parts {
			if k == 0 || how.numbering == "nccl2" {
				*seq++
			}
			n.op++
			self, peer := slices.Index(g.ranks, number), slices.Index(g.ranks, p.peer)
			name := map[string]string{
				"":     c.name,
				"send": fmt.Sprintf("send %d->%d", self, peer),
				"recv": fmt.Sprintf("recv %d<-%d", self, peer),
			}[p.kind]
			switch list := slices.Repeat(tensor, len(g.ranks)); {
			case c.batch && how.numbering != "nccl2":
				record(name, "scheduled", tensor, tensor)
			case c.name != "scatter":
				record(name, state, tensor, tensor)
			case how.numbering == "nccl2":
				record(name, state, map[bool][][]int{true: list}[self == 0], tensor)
			default:
				record(name, state, tensor, map[bool][][]int{true: list, false: {{0}}}[self == 0])
			}
		}
		if c.batch && how.numbering != "nccl2" {
			record("coalesced", state, nil, nil)
		}
		last := fmt.Sprint(map[bool]int{false: *seq, true: n.op}[how.numbering == "nccl2"])
		status[fmt.Sprint(id)]["last_enqueued_collective"] = last
		if state == "completed" {
			status[fmt.Sprint(id)]["last_completed_collective"] = last
		}
	}
	if how.ring > 0 {
		entries = entries[max(0, len(entries)-how.ring):]
	}
	if how.onlyActive {
		entries = slices.DeleteFunc(entries, func(e object) bool { return e["state"] == "completed" })
	}
	if how.numbering == "2.4" {
		status = nil
	}
	return object{"version": "2.9", "pg_config": config, "pg_status": status, "entries": entries}
}
