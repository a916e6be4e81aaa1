package runplan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/flat"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// MaxRanks bounds the ranks of a job.
const MaxRanks = 1 << 16

// These bound the copies of an SPMD graph, over all its steps: their nodes and edges, and the ops
// that one process runs. Either takes about 2 GB.
const maxExpansion, maxLocalOps = 1 << 23, 1 << 20

// Options are those of package run that shape a plan.
type Options struct {
	Model  schedule.Model
	Ranks  int
	Replay bool
	Take   map[string]int
	// Tensors means that ops carry the caller's tensors, and Computes that the
	// caller's kernels compute them.
	Tensors, Computes bool
	// Memory bounds a process's test data.
	Memory int64
	// Spread gives each rank a process, and so a plan, of its own.
	Spread bool
	// ForCommand is as in [schedule.Options].
	ForCommand bool
}

type compiler struct {
	Options
	graph             *graph.Graph
	common            Plan // what all processes share
	dense             map[int]int
	groups            map[groupID]int
	listed            map[Branch]bool
	witness           *schedule.Witness
	steps             []*step
	padded            int   // instances with uneven splits
	copied, copiedOps int64 // see allowCopies
}

// A groupID names a communicator by the group that it is a part of, and a member.
type groupID struct {
	group graph.GroupID
	first int
}

// A step is a program in which every rank has nodes of its own.
type step struct {
	*program.Program
	part    program.Part // what it was lowered from
	runs    program.Mask
	ops     []Op                 // by the program's op; set for those that run
	scripts [][]program.LaunchID // by lane
}

// Compile returns a plan for each process. It refuses a graph that is not safe,
// unless that is to be replayed: then a graph that hangs gives a plan that hangs.
func Compile(g *graph.Graph, opts Options) ([]*Plan, error) {
	g, err := Resize(g, opts.Ranks)
	if err != nil {
		return nil, err
	}
	if len(g.Ranks()) == 0 {
		return nil, errors.New("the graph has no rank to run")
	}
	if err := (schedule.Options{Model: opts.Model}).Validate(); err != nil {
		return nil, err
	}
	c := &compiler{Options: opts, graph: g, dense: map[int]int{}, groups: map[groupID]int{}}
	c.listed = map[Branch]bool{}
	c.common.Ranks, c.common.LanePerGroup = g.Ranks(), c.Model == schedule.Group
	c.common.GroupsInTurn = program.Model(c.Model).For(g) == program.Exclusive
	c.common.Tensors, c.common.Types = c.Tensors, computeTypes(g)
	for i, rank := range g.Ranks() {
		c.dense[rank] = i
	}
	judge := c.admit
	if c.Replay {
		judge = c.findWitness
	}
	if err := cmp.Or(c.checkTake(), judge()); err != nil {
		return nil, err
	}
	cutter := program.NewCutter(g)
	for need := range cutter.All() {
		cut := cutter.Part
		if c.replays(need.Name) {
			cut = cutter.Whole // whose IDs the witness has
		}
		if err := c.lower(cut(need)); err != nil {
			return nil, err
		}
	}
	c.listPairs()
	if err := cmp.Or(c.checkBranches(), c.size()); err != nil {
		return nil, err
	}
	return c.share()
}

// Resize returns an SPMD graph for n ranks, or any graph as it is if n is 0 or
// the number of ranks that it has. It refuses more than MaxRanks.
func Resize(g *graph.Graph, n int) (*graph.Graph, error) {
	have := len(g.Ranks())
	if n == 0 || n == have {
		if have > MaxRanks {
			return nil, fmt.Errorf("cannot run a graph of %d ranks: a job has from 1 to %d ranks", have, MaxRanks)
		}
		return g, nil
	}
	refuse := func(why string, args ...any) (*graph.Graph, error) {
		return nil, fmt.Errorf("cannot run a graph of %s on %d: %s",
			text.Count(have, "rank"), n, fmt.Sprintf(why, args...))
	}
	switch {
	case n < 0 || n > MaxRanks:
		return refuse("a job has from 1 to %d ranks", MaxRanks)
	case !g.Traits().SPMD:
		return refuse("each of its ranks has nodes of its own")
	}
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	f := flat.From(g)
	f.Groups = slices.Clone(f.Groups)
	for i, group := range f.Groups {
		if parts := group.Communicators(); len(parts) > 1 || len(parts[0]) != have {
			return refuse("group %s holds only some of them", text.Name(group.Name))
		}
		f.Groups[i].Ranks, f.Groups[i].Parts = all, nil
	}
	for _, node := range f.Nodes {
		if node.Op != nil && node.Op.Splits != nil {
			return refuse("%s has a count for each of them", text.Name(node.Name))
		}
		if node.Op != nil && (node.Op.Kind.PointToPoint() || node.Op.Kind == graph.Permute) {
			return refuse("%s names the ranks that it joins", text.Name(node.Name))
		}
	}
	if len(f.Groups) == 0 {
		f.Groups = []graph.Group{{Name: "world", Ranks: all}}
	}
	return f.Build()
}

func (c *compiler) findWitness() error {
	report, err := schedule.Verify(c.graph, c.verifyOptions())
	if err != nil {
		return err
	}
	for _, f := range report.Findings {
		if f.Witness != nil {
			c.witness, c.common.Replay = f.Witness, &finding.RaceReplayed{Race: judged(report, f)}
			return nil
		}
	}
	// A run cannot show every fault, such as one that only a file's reader sees.
	if report.Verdict == schedule.Deadlock || report.Verdict == schedule.Mismatch {
		c.common.Notes = append(c.common.Notes, finding.VerdictStands{Verdict: string(report.Verdict)})
	}
	return nil
}

func (c *compiler) replays(step string) bool { return c.witness != nil && c.witness.Step == step }

func (c *compiler) lower(from program.Part) error {
	p, err := program.New(from.Graph, program.Model(c.Model), from.Live)
	if err != nil {
		return err
	}
	replayed := c.replays(from.Name)
	if replayed {
		p = p.Loosened() // a witness may go against a weak edge
	}
	s := &step{Program: p, part: from}
	branches := p.Taken(c.choice(p))
	if replayed {
		branches = c.witness.Branches
	}
	c.describe(p, branches)
	if c.graph.Traits().SPMD {
		whole := p.Whole()
		if err := c.allowCopies(p, whole); err != nil {
			return err
		}
		outlines := slices.Repeat([]*program.Outline{whole}, len(c.dense))
		if s.Program, err = p.Expand(outlines, c.common.Ranks); err != nil {
			return err
		}
	}
	s.runs = s.Running(branches)
	if replayed {
		c.script(s)
	}
	c.steps = append(c.steps, s)
	return c.resolve(s)
}

// allowCopies counts what copying a step for every rank would make, and refuses too much.
func (c *compiler) allowCopies(p *program.Program, whole *program.Outline) error {
	members := make([]int64, len(p.Channels))
	for i, channel := range p.Channels {
		for _, part := range p.Graph.Groups()[channel.Group].Communicators() {
			members[i] += int64(len(part))
		}
	}
	for op := range program.OpID(len(p.Ops)) {
		c.copiedOps += members[p.ChannelOf(op)]
	}
	c.copied += int64(whole.Size()) * int64(len(c.dense))
	switch {
	case c.copied > maxExpansion:
		return fmt.Errorf("the graph is too large to copy for %d ranks: that takes over %d nodes and edges",
			len(c.dense), maxExpansion)
	case c.copiedOps > maxLocalOps && !c.Spread:
		return fmt.Errorf("the graph is too large to run on %d ranks in one process: that takes over %d ops",
			len(c.dense), maxLocalOps)
	}
	return nil
}

// script sorts the witness's orders into the step's lanes.
func (c *compiler) script(s *step) {
	s.scripts = make([][]program.LaunchID, len(s.Lanes))
	listed := make([]bool, len(s.Launches))
	add := func(id graph.NodeID) {
		if l := s.LaunchOf(id); l >= 0 && !listed[l] && s.runs.Has(id) {
			lane := s.Launches[l].Lane
			listed[l], s.scripts[lane] = true, append(s.scripts[lane], l)
		}
	}
	for _, order := range c.witness.Orders {
		for _, rank := range order.Ranks {
			for _, op := range order.Ops {
				if id, ok := s.CopyOn(c.dense[rank], op); ok {
					add(id)
				}
			}
		}
	}
	for _, node := range s.Order {
		add(node)
	}
}

// group returns the index of the communicator that one of a step's ops uses.
func (c *compiler) group(s *step, node graph.NodeID, op graph.Op) int {
	group := s.Graph.Groups()[op.Group]
	id := groupID{s.part.Group(s.part.Graph.Op(s.Source(node)).Group), group.Ranks[0]}
	index, ok := c.groups[id]
	if !ok {
		ranks := make([]int, len(group.Ranks))
		for i, rank := range group.Ranks {
			ranks[i] = c.dense[rank]
		}
		index = len(c.common.Groups)
		c.groups[id], c.common.Groups = index, append(c.common.Groups, Group{Name: group.Name, Ranks: ranks})
	}
	return index
}
