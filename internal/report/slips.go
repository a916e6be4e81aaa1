package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) slips(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FieldMisspelt:
		w.say("%v was ignored, but may stand for %v", quoted(c.Field), quoted(c.Meant))
		w.advise("Write that, or else a name unlike it.")
	case finding.CountsUnreadable:
		w.say("%v was ignored, since it is no list of counts", quoted(c.Field))
		w.advise("List a number of elements for each member of the group.")
	case finding.IgnoredFieldDiffers:
		w.say("%v was ignored, but is %v on rank %d and %v on rank %d",
			quoted(c.Field), c.Values[0], c.Ranks[0], c.Values[1], c.Ranks[1])
		w.advise("If the members must agree on it, write it as %v. If not, rename or remove it.", quoted(c.Meant))
	case finding.JobSizeDiffers:
		w.say("%v was ignored, and is %d, but the job as read has %v", quoted(c.Field), c.Size, count(c.Ranks, "rank"))
		w.advise("List every member of each group.")
	case finding.KindOutsideOp:
		if c.Field == "" {
			w.say("it is named like a collective, but was read as compute")
			w.advise("Say what it does in its op, which may be compute.")
		} else {
			w.say("it has %v %v, but was read as compute", c.Field, quoted(c.Value))
			w.advise("If it communicates, say so in its op. If not, rename or remove that field.")
		}
	case finding.OpsIgnored:
		w.say("%v was ignored, but holds ops that communicate", quoted(c.Field))
		w.advise(`List them in "nodes".`)
	case finding.EdgesIgnored:
		w.say("%v was ignored", quoted(c.Field))
		w.adviseIn(c.Syntax, `A node lists what it follows in its own "inputs" and "after".`,
			"In DOT, write an edge as a -> b.")
	case finding.MembersIgnored:
		w.say("%v was ignored here", quoted(c.Field))
		w.adviseIn(c.Syntax, "It belongs at the top of the file.",
			`List a group's members on the graph, as in "group.world"="0,1,2".`)
	case finding.NodeRanksIgnored:
		w.say("%v was ignored, and every rank runs this node", quoted(c.Field))
		w.adviseIn(c.Syntax, `If the ranks differ, give each an entry in "ranks", in place of a top-level "nodes".`,
			"Give each node one rank.")
	case finding.NodeRankDiffers:
		w.say("its %v was ignored, and is not the rank that it is listed under", quoted(c.Field))
	case finding.FileRankIgnored:
		w.say(`"rank" was ignored here`)
		w.advise(`To say whose nodes these are, put both in an entry of "ranks".`)
	case finding.NodeFieldOnGraph:
		w.say("%v was ignored on a graph", quoted(c.Field))
		w.advise("To set it on the nodes, write node [%v=...].", c.Field)
	case finding.OpOnEdge:
		w.say("it has %v %v, but only a node can communicate", c.Field, quoted(c.Value))
	case finding.EdgeForLayout:
		if c.Dir == "" {
			w.say("it is invisible, and may be there only for the layout")
		} else {
			w.say("it is drawn with dir %v", quoted(c.Dir))
		}
		w.advise("Give it a kind if it is a dependency as written, and else remove it.")
	case finding.MembersApart:
		w.say("each rank of group %v is alone in it", quoted(c.Group))
		w.advise("Put commas between members, not semicolons.")
	case finding.DrawingIsFlat:
		w.say("this drawing flattens the calls, loops and branches of its source")
		w.advise("Verify the source instead.")
	default:
		return false
	}
	return true
}

func (w *writer) adviseIn(syntax finding.Syntax, json, dot phrase) {
	if syntax == finding.DOT {
		w.advise("%v", dot)
	} else {
		w.advise("%v", json)
	}
}
