package agree

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/job/meet"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// An Answer is one rank's part of a plan, or the reason why there is none.
type Answer struct {
	// Plan is the whole job's, but its Patch holds only this rank's edges, in the
	// IDs of its own graph. For a file it holds none: see Edges.
	Plan  schedule.Plan
	Edges []Edge
	// Written is the SHA-256 of the rank's file with the edges in it.
	Written []byte
	// Findings are the plan's, and Refusal is a schedule.Refusal. Both are in JSON,
	// which unlike gob can carry evidence of any shape.
	Findings, Refusal []byte
}

// An Edge names its nodes, since their IDs differ when a file is read alone.
type Edge struct {
	From, To Ref
	Scope    string
}

// A Ref is the n'th node of a file, counting from 0, that has a name.
type Ref struct {
	Name string
	N    int
}

// Plan orders the job that the summaries describe, and returns each rank's answer.
// A job that cannot be ordered is no error here: its answers say so.
func Plan(summaries [][]byte, opts schedule.Options) ([][]byte, error) {
	job, err := Join(summaries, opts.Policy)
	if err != nil {
		return nil, err
	}
	if g := job.Graph; job.Shared && len(g.Groups()) > 0 && !job.showsAllRanks() {
		if err := CheckRanks(g, job.size); err != nil {
			return nil, err
		}
	}
	plan, err := job.Serialize(opts)
	if err != nil {
		return Refuse(err, job.size)
	}
	if job.Shared {
		job.size = 1
	}
	answers, err := job.split(plan)
	if err != nil {
		return nil, err
	}
	encoded := make([][]byte, len(summaries))
	for rank := range encoded {
		if rank >= len(answers) {
			encoded[rank] = encoded[0]
		} else if encoded[rank], err = meet.Encode("answer", answers[rank]); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

// Serialize is schedule.Serialize for the job's graph.
func (job *Job) Serialize(opts schedule.Options) (*schedule.Plan, error) {
	opts.Agreed = job.showsAllRanks()
	return schedule.Serialize(job.Graph, opts)
}

// showsAllRanks reports whether the graph is one rank's or one worker's, and all
// the others have just shown that they hold it too. Where a file does not give the
// size of a group, its reader has guessed the least.
func (job *Job) showsAllRanks() bool {
	traits := job.Graph.Traits()
	return traits.Lone && len(job.Graph.Ranks()) <= job.size || traits.Partial && job.size > 1
}

// Refuse makes every rank's answer of a [schedule.Refusal]. It returns any other
// error as it is.
func Refuse(err error, size int) ([][]byte, error) {
	refusal, ok := errors.AsType[*schedule.Refusal](err)
	if !ok {
		return nil, err
	}
	encoded, err := json.Marshal(refusal)
	if err != nil {
		return nil, err
	}
	return Repeat(Answer{Refusal: encoded}, size)
}

// Repeat gives every rank one answer.
func Repeat(a Answer, size int) ([][]byte, error) {
	answer, err := meet.Encode("answer", a)
	return slices.Repeat([][]byte{answer}, size), err
}

// split deals a plan's edges out to the ranks that hold them.
func (job *Job) split(plan *schedule.Plan) ([]Answer, error) {
	g, owner := job.Graph, job.owners()
	patches := make([]graph.Patch, job.size)
	for _, e := range plan.Patch {
		if owner[e.From] != owner[e.To] || owner[e.To] < 0 {
			return nil, fmt.Errorf("no one rank holds both %s and %s, which need an edge",
				text.Name(g.Name(e.From)), text.Name(g.Name(e.To)))
		}
		patches[owner[e.To]] = append(patches[owner[e.To]], e)
	}
	if g.Traits().SPMD { // a reader may find one program in files that differ
		patches = slices.Repeat(patches[:1], job.size)
	}
	var numbers []int
	var sums []hash.Hash
	if job.files != nil {
		numbers = number(g, owner)
		if err := job.files.RewriteEach(func(int) io.Writer {
			sums = append(sums, sha256.New())
			return sums[len(sums)-1]
		}, plan.Patch); err != nil {
			return nil, err
		}
	}
	findings, err := json.Marshal(plan.Findings)
	if err != nil {
		return nil, err
	}
	answers := make([]Answer, job.size)
	for rank, patch := range patches {
		a := &answers[rank]
		a.Plan = *plan
		a.Plan.Patch, a.Plan.Findings, a.Findings = nil, nil, findings
		for _, e := range patch {
			switch {
			case job.files != nil:
				from, to := Ref{g.Name(e.From), numbers[e.From]}, Ref{g.Name(e.To), numbers[e.To]}
				a.Edges = append(a.Edges, Edge{from, to, g.Scopes()[g.ScopeOf(e.To)].Name})
			case job.Shared:
				a.Plan.Patch = append(a.Plan.Patch, e)
			default:
				a.Plan.Patch = append(a.Plan.Patch, graph.Edge{
					From: e.From - job.First[rank], To: e.To - job.First[rank],
				})
			}
		}
		if job.files == nil {
			continue
		}
		// A rank's own edges must be all that the plan changes in its file.
		a.Written = sums[rank].Sum(nil)
		if own, err := written(job.files, rank, patch); err != nil || !bytes.Equal(own, a.Written) {
			return nil, cmp.Or(err, fmt.Errorf("the edges of %s cannot be told from those of other files; "+
				"pass all the files to one command", job.files.Files()[rank]))
		}
	}
	return answers, nil
}

// owners returns, by node, the process that holds it, or -1.
func (job *Job) owners() []int {
	g := job.Graph
	owner := make([]int, g.Len())
	if job.Shared || g.Traits().SPMD {
		return owner
	}
	byFile, byRank := map[string]int{}, map[int]int{}
	if job.files != nil {
		for i, name := range job.files.Files() {
			byFile[name] = i + 1
		}
	}
	for id := range graph.NodeID(g.Len()) {
		owner[id] = byFile[g.Node(id).Pos.File] - 1
		if job.files == nil {
			owner[id] = g.Rank(id)
		} else if owner[id] >= 0 && g.Rank(id) != graph.NoRank {
			byRank[g.Rank(id)] = owner[id] + 1
		}
	}
	for id := range graph.NodeID(g.Len()) {
		if owner[id] < 0 { // a node that no file spells out
			owner[id] = byRank[g.Rank(id)] - 1
		}
	}
	return owner
}

// number returns the N of each node's Ref.
func number(g *graph.Graph, owner []int) []int {
	type place struct {
		owner int
		name  string
	}
	numbers, seen := make([]int, g.Len()), make(map[place]int, g.Len())
	for id := range numbers {
		at := place{owner[id], g.Name(graph.NodeID(id))}
		numbers[id] = seen[at]
		seen[at]++
	}
	return numbers
}

func written(set *graphfile.Set, file int, patch graph.Patch) ([]byte, error) {
	sum := sha256.New()
	err := set.Rewrite(sum, file, patch)
	return sum.Sum(nil), err
}

// Open decodes an answer. A refusal comes back as a [*schedule.Refusal].
func Open(data []byte) (*Answer, error) {
	a := new(Answer)
	if err := meet.Decode("answer", data, a); err != nil {
		return nil, fmt.Errorf("the answer of rank 0: %w", err)
	}
	if a.Refusal != nil {
		refusal := new(schedule.Refusal)
		if err := json.Unmarshal(a.Refusal, refusal); err != nil || refusal.Report == nil {
			return nil, fmt.Errorf("the answer of rank 0: %w", cmp.Or(err, errNoReport))
		}
		forgetIDs(refusal.Report.Findings)
		return nil, refusal
	}
	if a.Findings != nil {
		if err := json.Unmarshal(a.Findings, &a.Plan.Findings); err != nil {
			return nil, fmt.Errorf("the answer of rank 0: %w", err)
		}
	}
	forgetIDs(a.Plan.Findings)
	a.Plan.Order = append([]string{}, a.Plan.Order...)
	return a, nil
}

var errNoReport = errors.New("it refuses, and gives no report; all ranks must run one release")

// forgetIDs is for findings about the joined graph, which no rank has.
func forgetIDs(findings []schedule.Finding) {
	for _, f := range findings {
		for i := range f.Nodes {
			f.Nodes[i].ID = graph.None
		}
	}
}

// Bind returns the plan for a rank's file, read alone. It checks that the patch
// writes, byte for byte, the file that was proved.
func (a *Answer) Bind(set *graphfile.Set) (*schedule.Plan, error) {
	plan, g := a.Plan, set.Graph()
	ids := map[Ref]graph.NodeID{}
	for id, n := range number(g, make([]int, g.Len())) {
		ids[Ref{g.Name(graph.NodeID(id)), n}] = graph.NodeID(id)
	}
	differs := fmt.Errorf("%s does not take the agreed edges when it is read alone; pass all the files to one command",
		set.Files()[0])
	for _, e := range a.Edges {
		from, okFrom := ids[e.From]
		to, okTo := ids[e.To]
		if !okFrom || !okTo {
			return nil, differs
		}
		plan.Patch = append(plan.Patch, graph.Edge{From: from, To: to})
	}
	sum, err := written(set, 0, plan.Patch)
	if err == nil && !bytes.Equal(sum, a.Written) {
		err = differs
	}
	return &plan, err
}
