package view

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// pageData is what the scripts draw. Nodes are numbered in the order of their
// waves and stored by column, which keeps a large graph's page small.
type pageData struct {
	Title       string   `json:"title"`
	Summary     string   `json:"summary"`
	Verdict     string   `json:"verdict"`
	Plan        string   `json:"plan"`
	Rewritten   bool     `json:"rewritten"`
	Assumptions []string `json:"assumptions"`
	Strings     []string `json:"strings"`

	Name     []string  `json:"name"`
	Type     []int     `json:"type"`   // into Strings
	Value    []int     `json:"value"`  // into Strings
	File     []int     `json:"file"`   // into Strings
	Source   []int     `json:"source"` // into Strings
	Line     []int     `json:"line"`
	Rank     []int     `json:"rank"`
	Cost     []float64 `json:"cost"`     // in microseconds, or -1
	Instance []int32   `json:"instance"` // or -1
	Wave     []int32   `json:"wave"`
	After    []int32   `json:"after"` // the wave after a rewrite; nil if there is none

	Edges     []int32        `json:"edges"` // from, to, from, to...
	Added     []int32        `json:"added"`
	Instances []instanceData `json:"instances"`
	Groups    []string       `json:"groups"`
	Findings  []findingData  `json:"findings"`
	Timelines []timelineData `json:"timelines"`
	NoTimes   string         `json:"noTimes"` // why there are no timelines
	// CostsAssumed says that the graph did not give the cost of some span.
	CostsAssumed bool `json:"costsAssumed"`

	g        *graph.Graph
	index    []int32 // by NodeID, or -1
	interned map[string]int
}

type instanceData struct {
	Key   string        `json:"key"`
	Group graph.GroupID `json:"group"`
}

type findingData struct {
	Kind    string    `json:"kind"`
	Code    string    `json:"code"`
	Message string    `json:"message"`
	Advice  string    `json:"advice"`
	Nodes   []refData `json:"nodes"`
}

type refData struct {
	Node int32  `json:"node"` // -1 if it is not drawn
	Rank int    `json:"rank"`
	Name string `json:"name"`
}

// timelineData is a prediction, in microseconds.
type timelineData struct {
	Name    string       `json:"name"`
	Time    float64      `json:"time"`
	Bound   float64      `json:"bound"`
	Exposed float64      `json:"exposed"`
	Spans   [][6]float64 `json:"spans"` // node, rank, lane, start, end, and 1 if critical
}

func (p Page) gather() (*pageData, error) {
	g := p.Graph
	report, err := schedule.Verify(g, p.Options)
	if err != nil {
		return nil, err
	}
	d := &pageData{
		Title: p.Title, Verdict: string(report.Verdict), Rewritten: p.Rewritten, Assumptions: report.Assumptions,
		Summary: text.Count(report.Nodes, "node") + ", " + text.Count(report.Collectives, "communicating op") + ", " +
			text.Count(report.Ranks, "rank"),
		g: g, index: dag.Filled[int32](g.Len(), -1), interned: map[string]int{},
	}
	lowered, err := program.New(g, program.Device, program.Fetched(g))
	if err != nil {
		return nil, err
	}
	waves, err := schedule.Waves(g, p.Options)
	if !lowered.Acyclic {
		waves = tangledWaves(lowered)
	} else if err != nil {
		return nil, err
	}
	d.addNodes(lowered, waves)
	d.addEdges()
	for _, f := range report.Findings {
		finding := findingData{Kind: f.Kind, Code: f.Code, Message: f.Message, Advice: f.Advice}
		for _, n := range f.Nodes {
			finding.Nodes = append(finding.Nodes, refData{d.drawn(n.ID), n.Rank, n.Name})
		}
		d.Findings = append(d.Findings, finding)
	}
	p.Options.Policy = p.Options.PolicyFor(g)
	plan, err := schedule.Serialize(g, p.Options)
	if refusal := new(schedule.Refusal); errors.As(err, &refusal) {
		d.Plan, d.NoTimes = "added edges cannot make this job safe", "a job that cannot be ordered has no step time"
		return d, nil
	} else if err != nil {
		return nil, err
	}
	d.addTimelines(p.Options)
	return d, d.addPlan(plan, p.Options)
}

// tangledWaves layers a graph that has cycles, with each cycle in one wave.
func tangledWaves(p *program.Program) [][]graph.NodeID {
	component, n := p.Next.Components()
	acyclic := p.Next.Quotient(component, n)
	order, _ := acyclic.Sort()
	depth := acyclic.Depths(order)
	waves := make([][]graph.NodeID, slices.Max(depth)+1)
	for id := range graph.NodeID(p.Graph.Len()) {
		if p.Live.Has(id) && !p.Graph.Implicit(id) && !p.Repeats(p.Graph.ScopeOf(id)) {
			wave := &waves[depth[component[p.Holder(id)]]]
			*wave = append(*wave, id)
		}
	}
	return waves
}

func (d *pageData) intern(s string) int {
	i, ok := d.interned[s]
	if !ok {
		i = len(d.Strings)
		d.interned[s], d.Strings = i, append(d.Strings, s)
	}
	return i
}

// drawn returns the number of a node, or of the one that it is a copy of; or -1.
func (d *pageData) drawn(id graph.NodeID) int32 {
	if d.index[id] < 0 {
		id = d.g.Origin(id)
	}
	return d.index[id]
}

func (d *pageData) addNodes(p *program.Program, waves [][]graph.NodeID) {
	g, instances := d.g, dag.Filled[int32](d.g.Len(), -1)
	for _, op := range p.Ops {
		instances[op.Node] = int32(op.Instance)
	}
	for _, i := range p.Instances {
		d.Instances = append(d.Instances, instanceData{i.Key, p.Channels[i.Channel].Group})
	}
	for _, group := range g.Groups() {
		members := text.Count(len(group.Parts), "communicator")
		if len(group.Communicators()) == 1 {
			members = text.Ranks(group.Communicators()[0])
		}
		d.Groups = append(d.Groups, fmt.Sprintf("%s (%s)", group.Name, members))
	}
	for wave, ids := range waves {
		for _, id := range ids {
			n, cost := g.Node(id), -1.0
			if op := g.Op(id); op.Kind != graph.Compute {
				n.Type, n.DType, n.Shape = cmp.Or(n.Type, op.Kind.String()), op.DType, op.Shape
			}
			if n.HasCost {
				cost = float64(n.Cost) / 1e3
			}
			d.index[id] = int32(len(d.Name))
			d.Name, d.Type = append(d.Name, n.Name), append(d.Type, d.intern(n.Type))
			d.Value = append(d.Value, d.intern(n.DType.String()+" "+n.Shape.String()))
			d.File, d.Line = append(d.File, d.intern(n.Pos.File)), append(d.Line, n.Pos.Line)
			d.Source = append(d.Source, d.intern(n.Source))
			d.Rank, d.Cost = append(d.Rank, rankOf(g, id)), append(d.Cost, cost)
			d.Instance, d.Wave = append(d.Instance, instances[id]), append(d.Wave, int32(wave))
		}
	}
}

func (d *pageData) addEdges() {
	for id := range graph.NodeID(d.g.Len()) {
		if to := d.index[id]; to >= 0 {
			for from := range d.g.Inputs(id) {
				d.sources(from, func(from int32) { d.Edges = append(d.Edges, from, to) })
			}
		}
	}
}

// sources visits a node if it is drawn, and otherwise the nearest before it
// that are. It looks only so far, since a picture needs no more.
func (d *pageData) sources(id graph.NodeID, visit func(int32)) {
	const farthest = 64
	todo := append(make([]graph.NodeID, 0, farthest), id)
	for i := 0; i < len(todo); i++ {
		if drawn := d.index[todo[i]]; drawn >= 0 {
			visit(drawn)
			continue
		}
		for from := range d.g.Inputs(todo[i]) {
			if len(todo) == farthest {
				break
			}
			if !slices.Contains(todo, from) {
				todo = append(todo, from)
			}
		}
	}
}

func (d *pageData) addPlan(plan *schedule.Plan, opts schedule.Options) error {
	d.Plan = fmt.Sprintf("a rewrite with policy %s %v", opts.Policy, plan)
	d.Assumptions = append(d.Assumptions, plan.Warnings...)
	if len(plan.Patch) == 0 {
		return nil
	}
	for _, e := range plan.Patch {
		if from, to := d.drawn(e.From), d.drawn(e.To); from >= 0 && to >= 0 {
			d.Added = append(d.Added, from, to)
		}
	}
	if hidden := len(plan.Patch) - len(d.Added)/2; hidden > 0 {
		d.Plan += fmt.Sprintf(". Not drawn: %s at the entry or return of a scope", text.Count(hidden, "edge"))
	}
	patched, err := d.g.Apply(plan.Patch)
	if err != nil {
		return err
	}
	waves, err := schedule.Waves(patched, opts)
	d.After = slices.Clone(d.Wave)
	for wave, ids := range waves {
		for _, id := range ids {
			if i := d.index[id]; i >= 0 {
				d.After[i] = int32(wave)
			}
		}
	}
	return err
}

// addTimelines predicts the chosen policy, and beside it the one that shows what
// the choice is worth, wherever the two differ.
func (d *pageData) addTimelines(opts schedule.Options) {
	policies := []schedule.Policy{opts.Policy, schedule.Overlap}
	if opts.Policy == schedule.Overlap {
		policies[1] = schedule.Wave
	}
	for n, policy := range policies {
		opts.Policy = policy
		steps, err := schedule.Simulate(d.g, opts)
		if err != nil {
			d.NoTimes = err.Error()
			return
		}
		for i, p := range steps {
			t := timelineData{
				Name: string(policy), Time: micros(p.Time), Bound: micros(p.Bound), Exposed: micros(p.Exposed),
			}
			if n > 0 && t.Time == d.Timelines[i].Time {
				continue
			}
			if len(steps) > 1 {
				t.Name += ", step " + p.Step
			}
			for _, s := range p.Spans {
				span := [6]float64{
					float64(d.drawn(s.Node)), float64(rankOf(d.g, s.Node)), float64(s.Lane),
					micros(s.Start), micros(s.End),
				}
				if s.Critical {
					span[5] = 1
				}
				t.Spans, d.CostsAssumed = append(t.Spans, span), d.CostsAssumed || !s.Given
			}
			d.Timelines = append(d.Timelines, t)
			if n == 0 {
				d.Assumptions = append(d.Assumptions, p.Assumptions...)
			}
		}
	}
}

func micros(d time.Duration) float64 { return float64(d) / 1e3 }
