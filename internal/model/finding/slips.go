package finding

// These are found in files that people write by hand. Such a file may hold any op and
// any field, so a slip could hide a collective or an edge. Each is found at a site,
// which a Located adds. A field is what DOT calls an attribute.

// A Syntax is a hand-written format. The advice for one slip may differ between them.
type Syntax uint8

// The hand-written formats.
const (
	JSON Syntax = iota
	DOT
)

// FieldMisspelt is an unknown field that may stand for a known one.
type FieldMisspelt struct{ Field, Meant string }

func (FieldMisspelt) Class() Class { return Class{"field-misspelt", Doubt} }

// CountsUnreadable is an op's send_counts or recv_counts that is no list of counts.
type CountsUnreadable struct{ Field string }

func (CountsUnreadable) Class() Class { return Class{"counts-unreadable", Doubt} }

// IgnoredFieldDiffers is an unknown field that may stand for a known one, and in which
// two members of a collective disagree.
type IgnoredFieldDiffers struct {
	Field, Meant string
	Ranks        [2]int
	Values       [2]string
}

func (IgnoredFieldDiffers) Class() Class { return Class{"ignored-field-differs", Doubt} }

// JobSizeDiffers is an unknown field that gives the job another size than its groups and
// nodes do.
type JobSizeDiffers struct {
	Field       string
	Size, Ranks int
}

func (JobSizeDiffers) Class() Class { return Class{"job-size-differs", Doubt} }

// KindOutsideOp is a compute node with a collective's name in a field other than its
// op, as in kind=barrier. With no Field, it is the node's own name.
type KindOutsideOp struct{ Field, Value string }

func (KindOutsideOp) Class() Class { return Class{"kind-outside-op", Doubt} }

// OpsIgnored is an unknown field that holds ops which communicate.
type OpsIgnored struct{ Field string }

func (OpsIgnored) Class() Class { return Class{"ops-ignored", Doubt} }

// EdgesIgnored is a field that gives edges in a way that the format does not have.
type EdgesIgnored struct {
	Field  string
	Syntax Syntax `evidence:"-"`
}

func (EdgesIgnored) Class() Class { return Class{"edges-ignored", Doubt} }

// MembersIgnored is a field that gives a group's members where they are not read.
type MembersIgnored struct {
	Field  string
	Syntax Syntax `evidence:"-"`
}

func (MembersIgnored) Class() Class { return Class{"members-ignored", Doubt} }

// NodeRanksIgnored is a node that says which ranks run it, in a graph that all run.
type NodeRanksIgnored struct {
	Field  string
	Syntax Syntax `evidence:"-"`
}

func (NodeRanksIgnored) Class() Class { return Class{"node-ranks-ignored", Doubt} }

// NodeRankDiffers is an op that names one rank, and is listed under another.
type NodeRankDiffers struct{ Field string }

func (NodeRankDiffers) Class() Class { return Class{"node-rank-differs", Doubt} }

// FileRankIgnored is a rank that is given beside a file's top-level nodes.
type FileRankIgnored struct{}

func (FileRankIgnored) Class() Class { return Class{"file-rank-ignored", Doubt} }

// NodeFieldOnGraph is a node's field that is set on a graph or a subgraph.
type NodeFieldOnGraph struct{ Field string }

func (NodeFieldOnGraph) Class() Class { return Class{"node-field-on-graph", Doubt} }

// OpOnEdge is an edge that is described as if it communicated.
type OpOnEdge struct{ Field, Value string }

func (OpOnEdge) Class() Class { return Class{"op-on-edge", Doubt} }

// EdgeForLayout is an edge that may not be the dependency that it is read as. It is
// drawn in another direction or, if Dir is empty, not at all.
type EdgeForLayout struct{ Dir string }

func (EdgeForLayout) Class() Class { return Class{"edge-for-layout", Doubt} }

// MembersApart is a group that is written as communicators of one rank each.
type MembersApart struct{ Group string }

func (MembersApart) Class() Class { return Class{"members-apart", Doubt} }

// DrawingIsFlat is a drawing of a graph with scopes, which DOT cannot hold.
type DrawingIsFlat struct{}

func (DrawingIsFlat) Class() Class { return Class{"drawing-is-flat", Doubt} }
