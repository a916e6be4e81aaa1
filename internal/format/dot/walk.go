package dot

import (
	"fmt"
	"maps"
	"strings"

	gonumdot "gonum.org/v1/gonum/graph/formats/dot"
	"gonum.org/v1/gonum/graph/formats/dot/ast"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A digraph is one file as Graphviz would see it, with defaults applied.
type digraph struct {
	*format.File
	*outline
	attrs   attrs // of the graph
	nodes   []vertex
	index   map[string]int
	edges   []edge
	ranked  bool         // the file speaks of ranks
	first   graph.NodeID // the ID of nodes[0]
	drawing bool         // Write drew it, to judge by its names
	notes   *format.Notes
	slips   *format.Slips
	err     error
}

type attrs map[string]string

type vertex struct {
	id    string // as written
	attrs attrs
}

type edge struct {
	from, to int
	kind     string
}

// defaults are what node and edge statements set for the rest of a subgraph.
type defaults struct {
	node attrs
	edge edgeStyle
}

// nodeAttrs are the attributes that bear on the graph. The rest are for drawing.
var nodeAttrs = func() map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(`name op type rank group key dtype dims shape reduce root peer pairs
		batch async cost_us attrs source implicit effect feed steps fetches notes`) {
		set[name] = true
	}
	return set
}()

func parse(f *format.File, notes *format.Notes, slips *format.Slips) (*digraph, error) {
	o, err := scan(f)
	if err != nil {
		return nil, err
	}
	file, err := gonumdot.ParseBytes(o.bare)
	o.bare = nil
	switch {
	case err != nil:
		return nil, syntaxError(f, err)
	case len(file.Graphs) != 1:
		return nil, f.ErrorAt(o.open, "the file holds %d graphs, and must hold one", len(file.Graphs))
	case !file.Graphs[0].Directed:
		return nil, f.ErrorAt(o.open, "the graph is undirected; write digraph, and a -> b for b to follow a")
	}
	s := &digraph{File: f, outline: o, attrs: attrs{}, index: map[string]int{}, notes: notes, slips: slips}
	s.walk(file.Graphs[0].Stmts, defaults{node: attrs{}}, true)
	s.drawing = file.Graphs[0].ID == drawingID && len(s.nodes) > 0 && s.nodes[0].id == "n0"
	return s, s.err
}

// syntaxError rewords gonum's "line:column: error: cause", which quotes the input.
func syntaxError(f *format.File, err error) error {
	const most = 200
	place, cause, ok := strings.Cut(err.Error(), ": error: ")
	if !ok || strings.Trim(place, "0123456789:") != "" {
		place, cause = "", err.Error()
	} else {
		place = ":" + place
	}
	return fmt.Errorf("%s%s: %s", f.Name, place, text.Name(cause[:min(len(cause), most)]))
}

// walk reads statements, and returns the nodes that a subgraph names.
func (s *digraph) walk(stmts []ast.Stmt, d defaults, top bool) (named []int) {
	d.node = maps.Clone(d.node)
	graphAttr := func(a *ast.Attr) {
		key, value := unquote(a.Key), unquote(a.Val)
		if key == "rank" && value != "" && strings.Trim(value, "-0123456789") == "" { // not Graphviz's rank=same
			s.set(d.node, a)
			return
		}
		if place := (graph.Pos{File: s.Name}); !s.slips.JobSize(place, key, value) {
			s.notes.AddAt(finding.Site{Place: place}, doubtGraphAttr(key, value))
		}
		if top || strings.HasPrefix(key, groupPrefix) {
			s.attrs[key] = value
		}
	}
	for _, stmt := range stmts {
		switch stmt := stmt.(type) {
		case *ast.NodeStmt:
			v := s.vertex(stmt.Node, d)
			s.set(s.nodes[v[0]].attrs, stmt.Attrs...)
			markOwn(s.nodes[v[0]].attrs, stmt.Attrs)
			named = append(named, v...)
		case *ast.EdgeStmt:
			named = append(named, s.chain(stmt, d)...)
		case *ast.Subgraph:
			named = append(named, s.vertex(stmt, d)...)
		case *ast.Attr:
			graphAttr(stmt)
		case *ast.AttrStmt:
			switch stmt.Kind {
			case ast.NodeKind:
				s.set(d.node, stmt.Attrs...)
			case ast.EdgeKind:
				d.edge = d.edge.with(stmt.Attrs)
			case ast.GraphKind:
				for _, a := range stmt.Attrs {
					graphAttr(a)
				}
			}
		}
	}
	return named
}

// set keeps the attributes that bear on the graph, or that may have been meant to.
func (s *digraph) set(to attrs, list ...*ast.Attr) {
	for _, a := range list {
		if key, value := unquote(a.Key), unquote(a.Val); nodeAttrs[key] {
			to[key], s.ranked = value, s.ranked || key == "rank"
		} else if format.IsDetail(key) || s.slips.Name(key).Telling() || spellsCollective(value) ||
			format.NamesTypeOrReduction(value) || strings.HasPrefix(key, groupPrefix) {
			to[extra+key] = value
		}
	}
}

// markOwn records whether a node has a group or a root of its own, and not from a default.
func markOwn(node attrs, list []*ast.Attr) {
	for _, a := range list {
		if key := unquote(a.Key); key == "group" {
			node[own+"group"] = ""
		} else if key == "root" {
			node[own+"root"] = ""
		}
	}
}

func (e edgeStyle) with(list []*ast.Attr) edgeStyle {
	for _, a := range list {
		e.set(unquote(a.Key), unquote(a.Val))
	}
	return e
}

// vertex returns the nodes at one end of an edge. As in Graphviz, a node takes
// the defaults of the place that first names it.
func (s *digraph) vertex(v ast.Vertex, d defaults) []int {
	if sub, ok := v.(*ast.Subgraph); ok {
		return s.walk(sub.Stmts, d, false)
	}
	id := v.(*ast.Node).ID
	i, ok := s.index[identity(id)]
	if !ok {
		i = len(s.nodes)
		s.index[identity(id)], s.nodes = i, append(s.nodes, vertex{id, maps.Clone(d.node)})
	}
	return []int{i}
}

func (s *digraph) chain(stmt *ast.EdgeStmt, d defaults) (named []int) {
	style, sources := d.edge.with(stmt.Attrs), s.vertex(stmt.From, d)
	doubt := style.doubt()
	for e := stmt.To; e != nil; e = e.To {
		targets := s.vertex(e.Vertex, d)
		if int64(len(s.edges))+int64(len(sources))*int64(len(targets)) > maxEdges {
			s.err = fmt.Errorf("%s: the graph has more than %d edges", s.Name, maxEdges)
			return nil
		}
		if doubt != nil && len(sources) > 0 && len(targets) > 0 {
			from, to := unquote(s.nodes[sources[0]].id), unquote(s.nodes[targets[0]].id)
			s.notes.AddAt(finding.Site{Place: graph.Pos{File: s.Name}, From: from, To: to}, doubt)
		}
		for _, to := range targets {
			for _, from := range sources {
				s.edges = append(s.edges, edge{from, to, style.kind})
			}
		}
		named, sources = append(named, sources...), targets
	}
	return append(named, sources...)
}
