package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
	Missing  []int32   `json:"missing"` // the nodes that stand for missing members

	Edges     []int32        `json:"edges"` // from, to, from, to...
	Plans     []planData     `json:"plans"` // none if the job cannot be ordered
	Instances []instanceData `json:"instances"`
	Groups    []string       `json:"groups"`
	Findings  []findingData  `json:"findings"`
	Notes     []string       `json:"notes"`
	Suspects  []suspectData  `json:"suspects"`
	Waits     []waitBox      `json:"waits"`
	// Alike holds the ranks that a drawn rank stands for, if there are several.
	Alike     map[int]alikeData `json:"alike"`
	Timelines []timelineData    `json:"timelines"`
	NoTimes   string            `json:"noTimes"` // why there are no timelines
	// CostsAssumed says that the graph did not give the cost of some span.
	CostsAssumed bool `json:"costsAssumed"`

	g        *graph.Graph
	index    []int32 // by NodeID, or -1
	interned map[string]int
	suspects []schedule.Suspect
	folded   map[int]bool   // the ranks that another stands for
	standIn  []graph.NodeID // nil if there are none
}

// nodeData is one row of the columns.
type nodeData struct {
	name                                 string
	typ, value, file, source, line, rank int
	cost                                 float64
	instance, wave                       int32
}

type suspectData struct {
	Ranks  string `json:"ranks"`
	Reason string `json:"reason"`
	Drawn  []int  `json:"drawn"`
}

type alikeData struct {
	Ranks string `json:"ranks"`
	Count int    `json:"count"`
}

type instanceData struct {
	Key   string        `json:"key"`
	Kind  int           `json:"kind"` // into Strings
	Group graph.GroupID `json:"group"`
}

type findingData struct {
	Kind      string    `json:"kind"`
	Code      string    `json:"code"`
	Message   string    `json:"message"`
	Advice    string    `json:"advice"`
	Nodes     []refData `json:"nodes"`
	Secondary bool      `json:"secondary"`
}

type refData struct {
	Node int32  `json:"node"` // -1 if it is not drawn
	Rank int    `json:"rank"`
	Name string `json:"name"`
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
		Notes: report.Notes, suspects: report.Suspects,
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
	if report.Verdict == schedule.Racy { // no rank is more to blame for a race than another
		d.suspects = nil
	}
	reasons := d.addSuspects(g.Traits().Prefix && report.Ranks > mostUnfolded)
	d.addNodes(lowered, waves)
	d.addEdges()
	d.addMissing(missingMembers(g, report.Findings))
	d.addWaits(reasons)
	for _, f := range report.Findings {
		finding := findingData{Kind: f.Kind, Code: f.Code, Message: f.Message, Advice: f.Advice, Secondary: f.Secondary}
		for _, n := range f.Nodes {
			finding.Nodes = append(finding.Nodes, refData{d.drawn(n.ID), n.Rank, n.Name})
		}
		d.Findings = append(d.Findings, finding)
	}
	return d, d.addPlans(p)
}

// addSuspects lists the suspects by reason, and returns each one's. It may also fold the ranks that are alike.
func (d *pageData) addSuspects(fold bool) (reasons map[int]string) {
	reasons = map[int]string{}
	for _, s := range d.suspects {
		reasons[s.Rank] = s.Reason
	}
	if fold {
		var alike map[int][]int
		d.standIn, alike = foldAlike(d.g, reasons)
		d.Alike, d.folded = map[int]alikeData{}, map[int]bool{}
		for first, ranks := range alike {
			for _, rank := range ranks[1:] {
				d.folded[rank] = true
			}
			if len(ranks) > 1 {
				d.Alike[first] = alikeData{text.Ranks(ranks), len(ranks)}
			}
		}
	}
	var order []string
	ranks := map[string][]int{}
	for _, s := range d.suspects {
		if ranks[s.Reason] == nil {
			order = append(order, s.Reason)
		}
		ranks[s.Reason] = append(ranks[s.Reason], s.Rank)
	}
	for _, reason := range order {
		drawn := slices.DeleteFunc(slices.Clone(ranks[reason]), func(rank int) bool { return d.folded[rank] })
		d.Suspects = append(d.Suspects, suspectData{text.Ranks(ranks[reason]), reason, drawn})
	}
	return reasons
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
	if d.standIn != nil {
		id = d.standIn[id]
	}
	if d.index[id] < 0 {
		id = d.g.Origin(id)
	}
	return d.index[id]
}

func (d *pageData) addNodes(p *program.Program, waves [][]graph.NodeID) {
	g, instances := d.g, dag.Filled[int32](d.g.Len(), -1)
	numbers := dag.Filled[int32](len(p.Instances), -1) // only those that are drawn get one
	for _, op := range p.Ops {
		if i := p.Instances[op.Instance]; numbers[op.Instance] < 0 && !d.folded[g.Rank(op.Node)] {
			numbers[op.Instance] = int32(len(d.Instances))
			data := instanceData{Kind: d.intern(g.Op(op.Node).Kind.String()), Group: p.Channels[i.Channel].Group}
			if !g.Traits().Prefix { // a recorded call has no key but its number
				data.Key = i.Key
			}
			d.Instances = append(d.Instances, data)
		}
		instances[op.Node] = numbers[op.Instance]
	}
	for _, group := range g.Groups() {
		members := text.Count(len(group.Parts), "communicator")
		if len(group.Communicators()) == 1 {
			members = text.Ranks(group.Communicators()[0])
		}
		d.Groups = append(d.Groups, fmt.Sprintf("%s of %s", group.Name, members))
	}
	for wave, ids := range waves {
		for _, id := range ids {
			if d.folded[g.Rank(id)] {
				continue
			}
			n, cost := g.Node(id), -1.0
			if op := g.Op(id); op.Kind != graph.Compute {
				n.Type, n.DType, n.Shape = cmp.Or(n.Type, op.Kind.String()), op.DType, op.Shape
			}
			if n.HasCost {
				cost = float64(n.Cost) / 1e3
			}
			d.index[id] = int32(len(d.Name))
			d.appendNode(nodeData{
				name: n.Name, typ: d.intern(n.Type), value: d.intern(value(n)), file: d.intern(n.Pos.File),
				source: d.intern(n.Source), line: n.Pos.Line, rank: rankOf(g, id), cost: cost,
				instance: instances[id], wave: int32(wave),
			})
		}
	}
}

// value says what is known of a node's type and shape.
func value(n graph.Node) string {
	shape := ""
	if n.Shape != nil {
		shape = n.Shape.String()
	}
	return strings.TrimSpace(string(n.DType) + " " + shape)
}

func (d *pageData) appendNode(n nodeData) {
	d.Name, d.Type, d.Value = append(d.Name, n.name), append(d.Type, n.typ), append(d.Value, n.value)
	d.File, d.Line, d.Source = append(d.File, n.file), append(d.Line, n.line), append(d.Source, n.source)
	d.Rank, d.Cost = append(d.Rank, n.rank), append(d.Cost, n.cost)
	d.Instance, d.Wave = append(d.Instance, n.instance), append(d.Wave, n.wave)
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
