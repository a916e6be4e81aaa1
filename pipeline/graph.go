package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Graph is a stage that communicates. It is serialized first, and each request
// is then one step on all its ranks, so they see the same requests in the same
// order and stop together. Its slots are on the host.
//
// The stage's GPUs, if given, place the ranks: rank i on GPU i, or all on the Host.
// Without them, Options choose the backend and the number of ranks.
type Graph struct {
	Graph *graph.Graph
	// Options.Tensors is implied by Feed or Fetch. Options.Peers must be nil.
	Options run.Options
	// Feed names a compute node for each tensor of the previous stage, or none.
	// The ranks get equal parts of the tensor, cut along its first dimension.
	Feed []string
	// Fetch names a node for each tensor of the stage's Output, in which the
	// ranks' values are joined along the first dimension.
	Fetch []string
}

type graphStage struct {
	index       int
	graph       *graph.Graph
	options     run.Options
	ranks       []int
	feed, fetch []port
	// Two jobs on the same GPUs could start their collectives in different orders
	// on different GPUs, and hang. So the graphs of a pipeline take turns.
	gpuTurn *sync.Mutex

	job      *run.Job
	backend  string
	notes    []string
	findings []schedule.Finding
}

// A port joins a tensor of a slot to a node on every rank.
type port struct {
	name   string
	spec   Spec
	nodes  []graph.NodeID // by place in ranks, as are parts
	whole  *tensor.Tensor
	parts  []*tensor.Tensor // of whole
	isFeed bool
}

// newGraphStage returns an error that starts with the name of a field.
func newGraphStage(c *Config, index int, gpuTurn *sync.Mutex) (*graphStage, error) {
	stage, in := &c.Stages[index], c.input(index)
	spec := stage.Graph
	switch {
	case spec.Graph == nil:
		return nil, errors.New("model: the graph is nil")
	case spec.Options.Peers != nil:
		return nil, errors.New("model: all the ranks of a stage must be in this process")
	case len(spec.Feed) > 0 && len(spec.Feed) != len(in):
		return nil, fmt.Errorf("feed: it names %s, but the stage reads %s",
			text.Count(len(spec.Feed), "node"), text.Count(len(in), "tensor"))
	case len(spec.Fetch) != len(stage.Output):
		return nil, fmt.Errorf("fetch: it names %s, but the output has %s",
			text.Count(len(spec.Fetch), "node"), text.Count(len(stage.Output), "tensor"))
	}
	s := &graphStage{index: index, options: spec.Options, gpuTurn: gpuTurn}
	s.options.Tensors = s.options.Tensors || len(spec.Feed)+len(spec.Fetch) > 0
	if err := s.place(spec.Graph, stage.GPUs, c.HostOnly); err != nil {
		return nil, fmt.Errorf("gpus: %w", err)
	}
	var err error
	if s.feed, err = s.ports("feed", spec.Feed, in); err != nil {
		return nil, err
	}
	if s.fetch, err = s.ports("fetch", spec.Fetch, stage.Output); err != nil {
		return nil, err
	}
	order := schedule.Options{Model: s.options.Model, Agreed: true, Whole: true, ForCommand: s.options.ForCommand}
	plan, err := schedule.Serialize(s.graph, order)
	if err == nil {
		s.graph, err = s.graph.Apply(plan.Patch)
	}
	if err != nil {
		return nil, fmt.Errorf("model: %w", err)
	}
	if !plan.Proved {
		s.notes, s.findings = plan.Warnings, plan.Findings
	}
	return s, nil
}

// place settles the ranks and the backend.
func (s *graphStage) place(g *graph.Graph, gpus []int, hostOnly bool) (err error) {
	onHost := slices.Equal(distinct(gpus), []int{Host})
	for i, gpu := range gpus {
		if !onHost && gpu != i {
			return fmt.Errorf("a graph runs rank i on GPU i, or all its ranks on %d, the host; not on %v", Host, gpus)
		}
	}
	if n := s.options.Ranks; n != 0 && len(gpus) > 0 && n != len(gpus) {
		return fmt.Errorf("they place %s, but the graph's options ask for %d", text.Count(len(gpus), "rank"), n)
	}
	switch {
	case onHost || hostOnly:
		s.options.Backend = "host"
	case len(gpus) > 0:
		s.options.Backend = "nccl"
	}
	if s.graph, err = runplan.Resize(g, cmp.Or(len(gpus), s.options.Ranks)); err != nil {
		return err
	}
	s.options.Ranks, s.ranks = 0, s.graph.Ranks()
	return nil
}

func (s *graphStage) ports(field string, names []string, specs []Spec) ([]port, error) {
	ports := make([]port, len(names))
	for k, name := range names {
		p, n := port{name: name, spec: specs[k], isFeed: field == "feed"}, int64(len(s.ranks))
		if shape := p.spec.Shape; n == 0 || len(shape) == 0 || shape[0]%n != 0 {
			return nil, fmt.Errorf("%s[%d]: the first dimension of %v does not divide among %d ranks",
				field, k, shape, n)
		}
		if p.isFeed && slices.Index(names, name) < k {
			return nil, fmt.Errorf("%s[%d]: %q is fed twice", field, k, name)
		}
		if err := s.find(&p); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, k, err)
		}
		ports[k] = p
	}
	return ports, nil
}

// find gives a port its nodes.
func (s *graphStage) find(p *port) error {
	byRank := map[int][]graph.NodeID{}
	for id := range graph.NodeID(s.graph.Len()) {
		if s.graph.Name(id) == p.name {
			byRank[s.graph.Rank(id)] = append(byRank[s.graph.Rank(id)], id)
		}
	}
	for _, rank := range s.ranks {
		found := byRank[rank]
		if s.graph.Traits().SPMD {
			found = byRank[0]
		}
		if len(found) != 1 {
			return fmt.Errorf("rank %d has %s called %q", rank, text.Count(len(found), "node"), p.name)
		}
		if p.isFeed && s.graph.Communicates(found[0]) {
			return fmt.Errorf("%q communicates, so it cannot be fed", p.name)
		}
		p.nodes = append(p.nodes, found[0])
	}
	return nil
}

func (p *port) allocate() (err error) {
	if p.whole, err = tensor.New(p.spec.DType, p.spec.Shape); err != nil {
		return err
	}
	shape := slices.Clone(p.spec.Shape)
	shape[0] /= int64(len(p.nodes))
	for data := range slices.Chunk(p.whole.Bytes(), len(p.whole.Bytes())/len(p.nodes)) {
		part, err := tensor.FromBytes(p.spec.DType, shape, data) // aligned, so shared
		if err != nil {
			return err
		}
		p.parts = append(p.parts, part)
	}
	return nil
}

func (s *graphStage) setup(ctx context.Context, _ int) (cleanup func() error, err error) {
	for _, ports := range [][]port{s.feed, s.fetch} {
		for k := range ports {
			if err := ports[k].allocate(); err != nil {
				return nil, err
			}
		}
	}
	s.gpuTurn.Lock()
	defer s.gpuTurn.Unlock()
	if s.job, err = run.Prepare(ctx, s.graph, s.options); err != nil {
		return nil, err
	}
	report := s.job.Report()
	s.backend, s.notes = report.Backend, append(s.notes, report.Notes...)
	s.findings = append(s.findings, report.Findings...)
	for _, p := range s.feed {
		for i, rank := range s.ranks {
			if err := s.job.Feed(rank, p.nodes[i], p.parts[i]); err != nil {
				return nil, errors.Join(fmt.Errorf("feeding %q: %w", p.name, err), s.job.Close())
			}
		}
	}
	return func() error {
		s.gpuTurn.Lock()
		defer s.gpuTurn.Unlock()
		return s.job.Close()
	}, nil
}

func (s *graphStage) step(ctx context.Context, c *Call) error {
	for k, p := range s.feed {
		if err := c.In[k].Read(p.whole.Bytes()); err != nil {
			return err
		}
	}
	if s.backend != "host" {
		s.gpuTurn.Lock()
		defer s.gpuTurn.Unlock()
	}
	if err := s.job.Step(ctx); err != nil {
		return err
	}
	for k, p := range s.fetch {
		for i, rank := range s.ranks {
			got, want := s.job.Value(rank, p.nodes[i]), p.parts[i]
			if got == nil || got.DType() != want.DType() || !slices.Equal(got.Shape(), want.Shape()) {
				return fmt.Errorf("%s on rank %d is %v, but its part of output[%d] is %v",
					text.Name(p.name), rank, got, k, want)
			}
			copy(want.Bytes(), got.Bytes())
		}
		if err := c.Out[k].Write(p.whole.Bytes()); err != nil {
			return err
		}
	}
	return nil
}
