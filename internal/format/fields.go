package format

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A hand-written file may hold fields of its author's own. This file tells them
// from those that were meant for lockstep, and are misspelt or misplaced.

// NodeFields are the fields of a node that bear on a verdict, in JSON or in DOT.
var NodeFields = strings.Fields("inputs after wait rank dtype shape batch group key reduce root peer pairs async")

var (
	// ordinary words are one slip from a field, and mean something else.
	ordinary = strings.Fields(`alter later want share shade shave match patch watch latch
		room roof boot foot peek pain rand rack bank type stype ctype etype ntype ftype itype otype`)
	// computeWords are near a field or stand for one, but on a compute node say what it computes.
	computeWords = strings.Fields("groups keys roots shapes dtypes sync reduced reducer dim dims ranks")
	// kindWords are what people write in place of "op".
	kindWords = strings.Fields(`op ops opp po kind type operation optype opcode opname
		collective comm commtype primitive`)
)

// synonyms holds, for each field, what else people call it.
var synonyms = func() map[string]string {
	meant := map[string]string{}
	for field, words := range map[string]string{
		"after": "deps depends dependson dependencies controldeps controlinputs predecessors parents before follows",
		"wait":  "waitfor waitsfor waiton",
		"shape": "dim dims dimensions size sizes count numel elements", "dtype": "datatype elementtype",
		"reduce": "reduction reduceop reductionop redop", "async": "asyncop isasync asynchronous nonblocking",
		"group": "comm communicator pg processgroup groupname members replicagroups",
		"peer":  "dst dest destination src dstrank srcrank peerrank", "root": "rootrank",
		"key": "tag instancekey", "batch": "batchid",
	} {
		for word := range strings.FieldsSeq(words) {
			meant[word] = field
		}
	}
	return meant
}()

// An Extra is a field that a format does not know, as its name alone shows it.
type Extra struct {
	key, word string
	meant     string // the known field that it may stand for
	synonym   bool   // it is another word for that, and not a misspelling
	namesKind bool   // it may stand for "op"
}

// Extras remembers what each name of a field may stand for, since nodes share them.
type Extras map[string]*Extra

// Of returns nil for a field that is the author's own, whatever it holds.
func (e Extras) Of(key string) *Extra {
	x, seen := e[key]
	if !seen {
		word := letters(key)
		x = &Extra{key: key, word: word, namesKind: slices.Contains(kindWords, word)}
		x.meant, x.synonym = synonyms[word]
		if !x.synonym && !slices.Contains(ordinary, word) {
			x.meant = Misspells(key, NodeFields)
		}
		if x.meant == "" && !x.namesKind {
			x = nil
		}
		e[key] = x
	}
	return x
}

// A Holder is the node on which an extra field was found.
type Holder struct {
	Op   string // as written
	Kind graph.Kind
	// KnownCompute means that the user has said that the node is compute.
	KnownCompute bool
	// Has reports whether the node has one of the NodeFields.
	Has func(field string) bool
}

// Doubt says why the field cannot be ignored, given its value. It is nil if it can.
func (x *Extra) Doubt(value string, n Holder) finding.Cause {
	compute, namesRank := n.Kind == graph.Compute, x.meant == "peer" || x.meant == "root"
	switch {
	case x.namesKind && compute && !n.KnownCompute && NamesKind(value, n.Op):
		return finding.KindOutsideOp{Field: x.key, Value: value}
	case x.word == "type" && !compute && !n.Has("dtype") && DType(value).Size() > 0:
		return finding.FieldMisspelt{Field: x.key, Meant: "dtype"}
	case x.meant == "", compute && slices.Contains(computeWords, x.word):
	case !x.synonym, x.meant == "after", x.meant == "wait":
		return finding.FieldMisspelt{Field: x.key, Meant: x.meant}
	case compute:
		_, err := strconv.Atoi(value)
		if !n.KnownCompute && (namesRank && err == nil || x.meant == "group" && value != "false") {
			return MayCommunicate(n.Op, x.key)
		}
	case n.Has(x.meant), namesRank, x.word == "tag" && !n.Kind.PointToPoint():
	default:
		return finding.FieldMisspelt{Field: x.key, Meant: x.meant}
	}
	return nil
}
