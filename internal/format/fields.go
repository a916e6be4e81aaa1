package format

import "strings"

// A hand-written file may hold fields of its author's own. This file tells from a
// field's name what it may stand for. Whether that matters is for [Slips] to say.

// nodeFields are the fields of a node that bear on a verdict, in JSON or in DOT.
var nodeFields = strings.Fields("inputs after wait rank dtype shape batch group key reduce root peer pairs async")

var (
	// ordinary words are one slip from a field, and mean something else.
	ordinary = vocabularyOf(`alter later want share shade shave match patch watch latch
		room roof boot foot peek pain rand rack bank type stype ctype etype ntype ftype itype otype`)
	// computeWords are near a field, but on a compute node say what it computes.
	computeWords = vocabularyOf("groups keys roots shapes dtypes sync reduced reducer pair ranks")
	// kindWords are what people write in place of "op".
	kindWords = vocabularyOf(`op ops opp po kind type operation operator optype opcode opname opkind
		collective collectivetype comm commtype commop primitive target fn func function method call callee kernel`)
)

// synonyms holds, for each field, what else people call it.
var synonyms = func() map[string]string {
	meant := map[string]string{}
	for field, words := range map[string]string{
		"after": "deps depends dependson dependencies controldeps controlinputs predecessors parents before follows",
		"wait":  "waitfor waitsfor waiton",
		"shape": "dim dims dimensions size sizes count numel elements", "dtype": "datatype elementtype",
		"reduce": "reduction reduceop reductionop redop", "async": "asyncop isasync asynchronous nonblocking",
		"key": "tag instancekey", "batch": "batchid",
	} {
		for word := range strings.FieldsSeq(words) {
			meant[word] = field
		}
	}
	return meant
}()

// A subject is what a field speaks of, going by the words of its name.
type subject uint8

const (
	noSubject   subject = iota
	otherRank           // to_rank, peers
	maybeRank           // dst, root: a rank, if the value is a number
	direction           // to, source: a rank, if also the op is named as one that moves data
	ownRank             // on_rank, rank_id
	ownPosition         // local_rank, tp_rank: the node's own, but not as the job counts
	groupName           // group_id, process_group
	groupSize           // groups, group_size: as a number, it may count channels
	operandSize         // tensor_shape, num_elements
	prose               // label, comment
)

var (
	// fillers say only in what form a thing is given.
	fillers    = vocabularyOf("id ids idx index key name names no number list global")
	rankWords  = vocabularyOf("rank ranks")
	peerWords  = vocabularyOf("peer peers")
	endWords   = vocabularyOf("dst dest destination src root pair pairs sender receiver")
	wayWords   = vocabularyOf("to from source target remote next prev previous")
	placeWords = vocabularyOf("on only my own this self run runs for world")
	// A tensor has a rank too, and an optimizer or a layer has groups.
	tensorWords = vocabularyOf("tensor matrix input output lora low svd kv q min max")
	groupWords  = vocabularyOf("group groups comm communicator pg processgroup groupname replicagroups members")
	layerWords  = vocabularyOf("num n param parameter weight feature channel batch head kv expert layer fusion norm")
	sizeWords   = vocabularyOf(`shape shapes shp dim dims dimensions size sizes count counts numel
		elem elems element elements nelem nelems nelements bytes nbytes len length`)
	// These measure a run, and rightly differ between its ranks.
	measureWords = vocabularyOf(`peak memory mem alloc allocated free queue stack cache call calls retry
		font grid block`)
	splitWords = vocabularyOf("split splits counts sendcounts recvcounts")
	proseWords = vocabularyOf("label xlabel comment note notes title tooltip description doc")
)

func subjectOf(words wordList) subject {
	core := words.without(fillers)
	rest := core.without(rankWords)
	ranked := len(rest) < len(core)
	switch joined := strings.Join(core, ""); {
	case len(core) == 0 || core.has(proseWords):
		return prose
	case peerWords[core[len(core)-1]], ranked && (rest.has(peerWords) || rest.has(endWords) || rest.has(wayWords)),
		endWords[strings.TrimSuffix(joined, "rank")] && strings.HasSuffix(joined, "rank"):
		return otherRank
	case len(core) == 1 && endWords[joined]:
		return maybeRank
	case len(core) == 1 && wayWords[joined]:
		return direction
	case ranked && len(rest.without(placeWords)) == 0:
		return ownRank
	case joined == "groups", joined == "groupsize":
		return groupSize
	case len(rest) > 0 && groupWords[rest[len(rest)-1]] && !rest.has(layerWords) && joined != "grouprank":
		return groupName
	case ranked && !rest.has(tensorWords):
		return ownPosition
	case core.has(sizeWords) && !core.has(measureWords):
		return operandSize
	}
	return noSubject
}

// A Name is what the name of an unknown field shows.
type Name struct {
	words     wordList
	letters   string
	subject   subject
	meant     string // the known field that it may stand for
	synonym   bool   // it is another word for that, and not a misspelling
	namesKind bool   // it may stand for "op"
	splits    bool   // it may list what goes to or comes from each member
	// last is the value that [meaningOf] saw last in it, with the result.
	last struct{ value, meant, meaning string }
}

func newName(key string) *Name {
	words := wordsOf(key)
	n := &Name{words: words, letters: strings.Join(words, ""), subject: subjectOf(words)}
	n.namesKind, n.splits = kindWords[n.letters], words.has(splitWords)
	n.meant, n.synonym = synonyms[n.letters]
	if !n.synonym && !ordinary[n.letters] {
		n.meant = Misspells(key, nodeFields)
	}
	return n
}

// Telling reports whether a field of this name may matter whatever it holds. Any
// other matters only if it holds a type or a reduction.
func (n *Name) Telling() bool {
	return n.meant != "" || n.namesKind || n.splits || n.subject != noSubject && n.subject != prose
}

// jobSizeNames are the fields of a whole file that say how many ranks there are.
var jobSizeNames = vocabularyOf("world worldsize ranks nranks numranks procs nproc nprocs numprocs numprocesses")
