package format

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Slips looks for signs that the nodes of a hand-written file are not what they were
// read as. JSON and DOT share it, so that a slip means the same in both.
type Slips struct {
	notes      *Notes
	syntax     finding.Syntax
	names      map[string]*Name
	lookalikes Lookalikes
	ignored    ignoredValues
	jobSizes   []jobSize
}

// NewSlips returns a Slips that adds its doubts to notes.
func NewSlips(notes *Notes, syntax finding.Syntax) *Slips {
	return &Slips{notes: notes, syntax: syntax, names: map[string]*Name{}, lookalikes: Lookalikes{}}
}

// Name returns what a field's name shows. It remembers that, since nodes share their fields.
func (s *Slips) Name(key string) *Name {
	n := s.names[key]
	if n == nil {
		n = newName(key)
		s.names[key] = n
	}
	return n
}

// A Field is one that was not read: it is unknown, or means nothing on a compute node.
type Field struct {
	*Name
	Key string
	// Within is the node's own field that holds this one, if it is nested.
	Within string
	Value  string // without quotes
}

func (f *Field) path() string { return pathOf(f.Within, f.Key) }

func pathOf(within, key string) string {
	if within == "" {
		return key
	}
	return within + "." + key
}

// A Holder is a node, with what it takes to judge its fields.
type Holder struct {
	ID   graph.NodeID
	Node *graph.Node
	Type string // its op, as written
	Op   *graph.Op
	// Declared means that the options say what kind of op its type is.
	Declared bool
	// SPMD means that every rank runs it. Otherwise Rank does.
	SPMD bool
	Rank int
	// Has reports whether the node has one of the fields that the format knows.
	Has func(field string) bool
}

// OpOnlyFields are the known fields that only an op that communicates should have.
var OpOnlyFields = []string{"peer", "pairs", "root", "group", "reduce"}

// DoubtOp returns the doubt about a compute node's op, or nil. The value function gives
// those of its [OpOnlyFields] that hold more than true or false, and may be nil if none does.
func (s *Slips) DoubtOp(op string, value func(field string) string) finding.Cause {
	if value != nil {
		for _, field := range OpOnlyFields {
			if v := value(field); v != "" && !describesCompute(op, field, v) {
				return MayCommunicate(op, field)
			}
		}
	}
	if op != "" && s.lookalikes.Has(op) {
		return MayCommunicate(op, "")
	}
	return nil
}

var (
	grouped      = text.Pattern(`(?i)conv|norm|shuffle`)
	quantized    = text.Pattern(`(?i)quant|linear|matmul|gemm|atten|attn`)
	factored     = text.Pattern(`(?i)lora|svd|pca|low_?rank`)
	reducesAlone = vocabularyOf("scatter index segment")
	movingWords  = vocabularyOf("push pull sync exchange transfer share fetch put get ship post")
	// ranks matches 1, [0, 1], "0,1" and "rank1".
	ranks = text.Pattern(`(?i)^[\[\s"]*((rank|worker)?[-_: ]?\d+[\s,;"\[\]]*)+$`)
)

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// describesCompute reports whether a field says what an op computes, as the number of a
// convolution's groups does, or the "sum" of a ReduceSum.
func describesCompute(op, field, value string) bool {
	switch field {
	case "group":
		return isNumber(value) && grouped().MatchString(op)
	case "reduce":
		words := wordsOf(op)
		return words.has(reducesAlone) ||
			len(words) == 2 && words[0] == "reduce" && Reduction(words[1]) == Reduction(value)
	}
	return false
}

// Judge notes why a field cannot be ignored, if it cannot.
func (s *Slips) Judge(f *Field, n *Holder) {
	var cause finding.Cause
	switch own := f.subject == ownRank || f.subject == ownPosition; {
	case own && f.Within == "" && (n.SPMD || f.Key == "rank" || f.Key == "ranks" || f.meant == ""):
		cause = s.doubtRank(f, n)
	case n.Op.Kind == graph.Compute:
		cause = s.doubtOnCompute(f, n)
	default:
		cause = doubtOnOp(f, n)
		if cause == nil && !n.SPMD {
			s.ignored.add(f, n)
		}
	}
	if cause != nil {
		s.notes.AddOnNode(n.ID, n.Node, cause)
	}
}

// doubtRank judges a node that says which ranks run it.
func (s *Slips) doubtRank(f *Field, n *Holder) finding.Cause {
	compute := n.Op.Kind == graph.Compute
	switch several := strings.Contains(f.Value, ","); {
	case compute && factored().MatchString(n.Type):
	case n.SPMD:
		return finding.NodeRanksIgnored{Field: f.Key, Syntax: s.syntax}
	case compute && several && !n.Declared && ranks().MatchString(f.Value):
		return MayCommunicate(n.Type, f.Key)
	// A compute node's rank may be a tensor's, and an op's ranks may repeat its group's.
	case compute || f.subject == ownPosition || slices.Contains(f.words, "ranks"):
	case f.Value != strconv.Itoa(n.Rank):
		return finding.NodeRankDiffers{Field: f.Key}
	}
	return nil
}

func (s *Slips) doubtOnCompute(f *Field, n *Holder) finding.Cause {
	misspelt := f.meant != "" && f.Within == "" && !computeWords[f.letters]
	switch {
	case !n.Declared && f.namesKind && s.lookalikes.namesKind(f.Value, n.Type):
		return finding.KindOutsideOp{Field: f.path(), Value: f.Value}
	case misspelt && (!f.synonym || f.meant == "after" || f.meant == "wait"):
		return finding.FieldMisspelt{Field: f.Key, Meant: f.meant}
	case !n.Declared && speaksOfOthers(f, n.Type):
		return MayCommunicate(n.Type, f.path())
	}
	return nil
}

// speaksOfOthers reports whether a compute node's field names another rank, or a group of them.
func speaksOfOthers(f *Field, op string) bool {
	switch f.Value {
	case "", "false", "[]", "{}":
		return false
	}
	switch f.subject {
	case otherRank:
		return true
	case maybeRank:
		return ranks().MatchString(f.Value) && (f.letters != "pair" || !isNumber(f.Value))
	case direction:
		return ranks().MatchString(f.Value) && wordsOf(op).has(movingWords)
	case groupName:
		return !describesCompute(op, "group", f.Value)
	case groupSize:
		return !isNumber(f.Value) || f.letters != "groups" && !grouped().MatchString(op) && !quantized().MatchString(op)
	}
	return false
}

func doubtOnOp(f *Field, n *Holder) finding.Cause {
	meant := f.meant
	switch {
	case f.subject == groupName && !n.Has("group"):
		meant = "group"
	case f.Within == "" && IsCounts(f.Key) && countsField(f, n.Op.Kind) == f.Key:
		return finding.CountsUnreadable{Field: f.Key}
	case n.Op.Splits == nil && strings.Contains(f.Value, ",") && countsField(f, n.Op.Kind) != "":
		meant = countsField(f, n.Op.Kind)
	case f.Within != "":
		return nil
	case f.letters == "type" && !n.Has("dtype") && DType(f.Value).Size() > 0:
		meant = "dtype"
	case meant == "":
		return nil
	case !f.synonym, meant == "after", meant == "wait":
	case n.Has(meant), f.letters == "tag" && !n.Op.Kind.PointToPoint():
		return nil
	}
	return finding.FieldMisspelt{Field: f.path(), Meant: meant}
}

var receivingWords = vocabularyOf("recv receive recvcounts output out")

// countsField returns the list of counts that a field may stand for on an op, if any.
func countsField(f *Field, kind graph.Kind) string {
	send, recv := kind.Splittable()
	switch {
	case !f.splits:
	case recv && (!send || f.words.has(receivingWords)):
		return "recv_counts"
	case send:
		return "send_counts"
	}
	return ""
}

type jobSize struct {
	place graph.Pos
	field string
	size  int
}

// JobSize takes note of a field of a whole file that says how many ranks there are.
// It reports false for any other field.
func (s *Slips) JobSize(place graph.Pos, key, value string) bool {
	size, err := strconv.Atoi(value)
	if err != nil || !jobSizeNames[s.Name(key).letters] {
		return false
	}
	s.jobSizes = append(s.jobSizes, jobSize{place, key, size})
	return true
}

// Finish adds the doubts that need the whole job: its groups, by GroupID, and the ranks
// whose nodes were read.
func (s *Slips) Finish(groups []graph.Group, listed []int) {
	s.ignored.report(s.notes, groups, len(listed))
	if s.jobSizes == nil {
		return
	}
	for _, g := range groups {
		listed = append(slices.Clip(listed), slices.Concat(g.Communicators()...)...)
	}
	count := len(slices.Compact(slices.Sorted(slices.Values(listed))))
	for _, said := range s.jobSizes {
		if said.size != count {
			cause := finding.JobSizeDiffers{Field: said.field, Size: said.size, Ranks: count}
			s.notes.AddAt(finding.Site{Place: said.place}, cause)
		}
	}
}
