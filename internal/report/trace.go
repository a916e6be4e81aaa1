package report

import (
	"cmp"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// sourceWords are what a message about traces takes from their source. Any may be empty.
type sourceWords struct {
	file       phrase // what one rank's file is called, if not "trace"
	missing    phrase // advice on a rank that left no file
	seeFurther phrase // advice on how to keep earlier calls
	getStacks  phrase // advice on how to record stacks
	keepCalls  phrase // advice on how to keep finished calls
	record     phrase // advice on how to record any call
	hidesWaits phrase // a warning of waits that leave no record
	hidesError phrase // what records a failed call as it does a finished one
}

var sources = map[finding.Source]sourceWords{
	finding.FlightRecorder: {
		file:       "dump",
		missing:    "A rank that left none has often crashed first.",
		seeFurther: "Raise TORCH_NCCL_TRACE_BUFFER_SIZE, or TORCH_FR_BUFFER_SIZE if set, to see further back.",
		getStacks:  "Pickled dumps have them, unless they were turned off.",
		keepCalls:  "To dump the finished calls too, set TORCH_INCLUDE_ONLY_ACTIVE=0.",
		record:     "Set TORCH_NCCL_TRACE_BUFFER_SIZE before the job starts, and dump the backend that it uses.",
		hidesWaits: "A rank that waits in a send or a receive looks idle too, since gloo records none.",
		hidesError: "gloo",
	},
	finding.Watchdog:    {file: "log"},
	finding.DebugDetail: {file: "log"},
	finding.NCCLDebug:   {file: "log", missing: "Pass the logs of all processes."},
	finding.Profiler:    {file: "profile", missing: "Profile every rank.", record: "Profile a step that communicates."},
}

func fileOf(s finding.Source) phrase { return cmp.Or(sources[s].file, "trace") }

// adviseIfAny adds a source's advice, if it has some.
func (w *writer) adviseIfAny(advice phrase) {
	if advice != "" {
		w.advise("%v", advice)
	}
}

func (w *writer) trace(c finding.Cause) bool {
	return w.traceMembers(c) || w.traceLimits(c) || w.traceCalls(c)
}

// traceMembers words what is in doubt about the ranks and the groups.
func (w *writer) traceMembers(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FilesLeftOut:
		w.filesLeftOut(c)
	case finding.TracesMissing:
		w.say("there is no %v from %v, so only the others were compared", fileOf(c.Source), c.Ranks)
		w.adviseIfAny(sources[c.Source].missing)
	case finding.OnlyOneTrace:
		w.say("one rank's %v cannot show whether ranks agree", fileOf(c.Source))
		w.advise("Pass the directory that holds them all.")
	case finding.GroupsWithOneUser:
		first := c.Uses[0]
		w.say("only %v uses group %v, so any other member never joined it or left no file%v",
			first.Ranks, quoted(first.Group), otherUses(c.Uses))
		w.advise("List the members with %v.", w.groupOption(first.Group, "RANKS"))
	case finding.InFewerGroups:
		w.say("%v fewer groups than others do, so a group may have a member that never joins it",
			subject(c.Ranks, "uses", "use"))
		w.advise("List the members with %v.", w.groupOption("NAME", "RANKS"))
	case finding.TracesMisnumbered:
		first := c.Uses[0]
		w.say("%v was taken for rank %d, which is not in its group %v%v",
			first.File, first.Ranks[0], quoted(first.Group), otherUses(c.Uses))
		w.advise("Name each file by its global rank.")
	case finding.GroupsRestarted:
		w.say("the sequence numbers of group %v start again in %v, "+
			"and only the last group of that name was compared%v",
			quoted(c.Uses[0].Group), c.Uses[0].File, otherUses(c.Uses))
	default:
		return false
	}
	return true
}

func (w *writer) filesLeftOut(c finding.FilesLeftOut) {
	switch {
	case len(c.Ranks) == 1:
		w.say("%v was left out: %v", c.Ranks, c.Errors[0])
		return
	case len(c.Errors) == 1:
		w.say("a file was left out: %v", c.Errors[0])
		return
	case c.Ranks != nil:
		w.say("%v were left out", c.Ranks)
	default:
		w.say("%d files were left out", len(c.Errors))
	}
	list(w, c.Errors, func(err string) phrase { return sprintf("%v", err) })
}

// otherUses counts what a message about the first rank of the first use leaves out.
func otherUses(uses []finding.GroupUse) phrase {
	more := -1
	for _, use := range uses {
		more += len(use.Ranks)
	}
	if more == 0 {
		return ""
	}
	return sprintf(" (and %d more like this)", more)
}

// traceLimits words what traces cannot show.
func (w *writer) traceLimits(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.RecordedCalls:
		w.say("the calls that were recorded")
	case finding.EarlierCallsAgree:
		w.say("the ranks agreed on the calls that their %vs no longer hold", fileOf(c.Source))
		if c.FinishedLeftOut {
			w.adviseIfAny(sources[c.Source].keepCalls)
		} else {
			w.adviseIfAny(sources[c.Source].seeFurther)
		}
	case finding.Uncompared:
		if c.Transfers {
			w.say("sends agree with their receives, where earlier calls are lost and so they cannot be paired")
		}
		if c.Misnumbered {
			w.say("collectives agree in the groups that also run batches of transfers, which upset their numbers")
		}
	case finding.NothingCompared:
		w.say("no rank is seen to wait, but the %vs hold no call that can be compared", fileOf(c.Source))
		if !c.CallsLeftOut { // otherwise an assumption has the advice
			w.adviseIfAny(sources[c.Source].record)
		}
	case finding.Unrecorded:
		var values []string
		for i, lacking := range []bool{c.Reductions, c.Roots, c.Splits} {
			if lacking {
				values = append(values, []string{"reduce ops", "roots", "the splits of an all-to-all"}[i])
			}
		}
		w.say("ranks agree on %v, where the %vs do not record them", names(values, len(values)), fileOf(c.Source))
	case finding.NotSwapped:
		w.say("calls of equal size and type were not swapped, which only stack frames could show")
		w.adviseIfAny(sources[c.Source].getStacks)
	default:
		return false
	}
	return true
}

// traceCalls words what is wrong with the calls, or may be.
func (w *writer) traceCalls(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.PeerUnknown:
		first := c.Calls[0]
		w.say("the peer of %v on rank %d is not known%v", call(first), first.Op.Rank, otherRanks(c.Calls))
		w.advise("List the group's members with %v.", w.groupOption(first.Group, "RANKS"))
	case finding.LastCallMayHaveFailed:
		w.say("the last call on %v may have timed out, which %v records as it does success: rank %d ends with %v",
			ranksOf(c.Calls), cmp.Or(sources[c.Source].hidesError, "the trace"), c.Calls[0].Op.Rank, call(c.Calls[0]))
		w.advise("If it raised an error, suspect roots or splits that differ; "+
			"if not, a barrier before the %v shows that it finished.", fileOf(c.Source))
	case finding.TransfersPresumed:
		w.say("transfers of %v look like finished batches, but may be unfinished: rank %d's last is %v",
			ranksOf(c.Calls), c.Calls[0].Op.Rank, call(c.Calls[0]))
		w.advise("Dumps show which if they hold stacks, or the finished calls too.")
	case finding.CallsSwapped:
		w.swaps(c.Swaps, "the sizes are equal, so this corrupts data and does not hang")
		w.advise("Make every rank issue these in one order.")
	case finding.SwappedOrRootChanges:
		w.swaps(c.Swaps, "this corrupts data, unless the lines differ only because the root changes")
	case finding.SwappedOrRenamed:
		w.swaps(c.Swaps, "this corrupts data, unless the compiler only named their operands differently")
	case finding.ProgramsDiffer:
		w.differences("", c.Differences)
	default:
		return false
	}
	return true
}

// call names a call with its group and the user's line.
func call(s finding.Side) phrase {
	words := sprintf("%v of group %v", s.Op, s.Group)
	if s.Op.Source != "" {
		words += sprintf(" (%v)", s.Op.Source)
	}
	return words
}

func ranksOf(sides []finding.Side) (ranks []int) {
	for _, s := range sides {
		ranks = append(ranks, s.Ranks...)
	}
	return ranks
}

// otherRanks names the ranks that a message about the first one leaves out.
func otherRanks(sides []finding.Side) phrase {
	if others := ranksOf(sides)[1:]; len(others) > 0 {
		return sprintf("; %v such calls too", subject(others, "has", "have"))
	}
	return ""
}

func (w *writer) swaps(swaps []finding.Reordering, effect phrase) {
	w.say("ranks make the same calls in different orders; %v", effect)
	var lines []phrase
	for _, s := range swaps {
		// Only the first meeting is known to be the same on all ranks of a side.
		first, second := meeting(s.By, s.Meetings[0], s.Sides), s.Meetings[1]
		switch {
		case s.Packed:
			lines = append(lines, first, "each rank packs these into the tensor in an order of its own")
		case second.Group == "":
			lines = append(lines, first, "at other times, all ranks make each of the two together")
		default:
			lines = append(lines, first, meeting(s.By, second, [2][]int{{second.Ops[0].Rank}, {second.Ops[1].Rank}}))
		}
	}
	list(w, lines, func(line phrase) phrase { return line })
}

func meeting(by finding.Identity, m finding.Meeting, sides [2][]int) phrase {
	a, b := m.Ops[0], m.Ops[1]
	if by == finding.ByOperand {
		return sprintf("in group %v, %v %v on %v, but %v %v on %v%v", m.Group,
			subject(sides[0], "runs", "run"), a, m.Identities[0],
			subject(sides[1], "runs", "run"), b, m.Identities[1], at(a, b))
	}
	line := sprintf("%v of group %v: %v from %v, but %v from %v", a, m.Group,
		subject(sides[0], "calls", "call"), m.Identities[0], sides[1], m.Identities[1])
	if a.Place.Line == 0 { // next to the call sites, an offset in a binary file is no help
		return line
	}
	return line + at(finding.Node{Place: a.Place}, finding.Node{Place: b.Place})
}

func (w *writer) differences(opening phrase, all []finding.Difference) {
	const most = 3
	shown := all[:min(len(all), most)]
	for i, d := range shown {
		if i == 0 {
			w.say("%vthe processes' modules differ after %v in common", opening, count(d.Common, "collective"))
		} else {
			w.say("Others differ after %v in common", count(d.Common, "collective"))
		}
		list(w, d.Entries[:], entry)
	}
	var others []int
	for _, d := range all[len(shown):] {
		others = append(others, d.Entries[1].Ranks...)
	}
	if others != nil {
		w.say("The modules of %v differ in yet other ways.", others)
	}
}

func entry(e finding.Entry) phrase {
	switch {
	case e.Type == "":
		return sprintf("%v: nothing more (%v)", e.Ranks, e.Op.Place)
	case e.Boundary != nil:
		return sprintf("%v: %v: %v", e.Ranks, boundary(e.Type, *e.Boundary), mention(e.Op))
	case e.Pairs != nil:
		pairs := make([][]int, len(e.Pairs))
		for i := range pairs {
			pairs[i] = e.Pairs[i][:]
		}
		return sprintf("%v: %v between %v: %v", e.Ranks, signature(e), text.Lists(pairs, 120), mention(e.Op))
	}
	return sprintf("%v: %v over %v: %v", e.Ranks, signature(e), e.Group, mention(e.Op))
}

func boundary(of string, b finding.Boundary) phrase {
	words := sprintf("the %v of a %v", b.Part, of)
	if b.Part == finding.Branch {
		words = sprintf("branch %d of a %v", b.Branch, of)
	}
	if b.Iterations != nil {
		words += " of " + count(*b.Iterations, "iteration")
	}
	return words
}

// signature says what a call moves, as in "all-reduce (sum) of float32[8], float32[4]".
func signature(e finding.Entry) string {
	words := e.Type
	if e.Reduce != "" {
		words += " (" + string(e.Reduce) + ")"
	}
	tensors := make([]string, len(e.Tensors))
	for i, t := range e.Tensors {
		tensors[i] = t.DType.String() + t.Shape.String()
	}
	if len(tensors) > 0 {
		words += " of " + strings.Join(tensors, ", ")
	}
	if e.Attrs != "" {
		words += " with " + e.Attrs
	}
	const longest = 200
	if len(words) > longest {
		return words[:longest] + "..."
	}
	return words
}

// mention names a node with its places, in the middle of a sentence.
func mention(n finding.Node) phrase {
	if n.Source == "" {
		return sprintf("%v (%v)", n, n.Place)
	}
	return sprintf("%v (%v, from %v)", n, n.Place, n.Source)
}
