package report

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func (w *writer) match(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.MembersDiffer:
		w.say("the members of %v in group %v disagree on %v", c.Sides[0].Op, c.Group, names(c.On, maxLines))
		list(w, c.Sides, side)
		if slices.Contains(c.On, "kind") {
			w.advise("Make every rank run the same op here. One may have skipped a call, added one or swapped two.")
		} else {
			w.advise("Make every rank pass the same values.")
		}
	case finding.SplitsDiffer:
		w.say("in %v of group %v, %v sends %v to %v, which expects %d", c.Sender.Op, c.Group,
			c.Sender.Ranks, count(int(c.Sent), "element"), c.Receiver.Ranks, c.Expected)
		list(w, []finding.Side{c.Sender, c.Receiver}, side)
		w.advise("What one member sends to another must be what that one expects from it.")
	case finding.SplitsMisfit:
		w.say("the splits of %v do not fit its shape and the %v of group %v",
			c.Op.Op, count(c.Members, "member"), c.Op.Group)
		w.say("  %v", side(c.Op))
		w.advise("List a count for each member. Those that it sends must add up to its shape.")
	case finding.MemberMissing:
		w.say("%v %v in group %v", subject(c.Absent, "never joins", "never join"), c.Sides[0].Op, c.Group)
		list(w, c.Sides, side)
		if c.Instead == nil {
			w.advise("The others wait for ever. Every member must run it, or none.")
			break
		}
		w.say("  %v has %v in group %v instead, which also lacks a partner: %v%v",
			c.Instead.Ranks, c.Instead.Op, c.Instead.Group, c.Instead.Values, at(c.Instead.Op))
		w.advise("If these are meant to be one op, give them the same key and group.")
	case finding.RankOutsideGroup:
		w.say("%v runs an op of group %v, which holds only %v", c.Op.Ranks, c.Op.Group, c.Members)
		w.say("  %v", side(c.Op))
		w.advise("Add the rank to the group, or move the op to another.")
	case finding.KeyReused:
		w.say("%v uses key %v twice in group %v", c.Ops[0].Ranks, c.Key, c.Ops[0].Group)
		list(w, c.Ops, side)
		w.advise("Give each a key of its own.")
	case finding.ScopesDiffer:
		w.say("the members of %v in group %v sit in scopes that do not correspond", c.Ops[0].Op, c.Group)
		list(w, c.Ops, nested)
		w.advise("Every rank must run it in the same loop, branch or call.")
	case finding.ScopeSplit:
		w.say("ops that share one scope on another rank sit in two on rank %d", c.Ops[0].Op.Rank)
		list(w, c.Ops, nested)
		w.advise("Every rank must run them in the same loops, branches and calls.")
	case finding.OpsIndistinct:
		w.say("nothing tells which ops of group %v belong together: not keys, nor names, nor a forced order", c.Group)
		list(w, c.Ops, side)
		w.advise("Tag them: give the members of each the same key, or the same name.")
	case finding.PrunedOnOneRank:
		w.say("%v", prunedApart(c))
		w.advise(keepOnEveryRank)
	case finding.NoCollective:
		w.say("the graph holds no collective")
		w.advise("If it uses an op type of its own for them, name that, as in %v.", w.opOption("Type", "KIND"))
	case finding.NoCollectiveFetched:
		w.say("the targets need none of the graph's %v", count(c.Collectives, "collective"))
	default:
		return false
	}
	return true
}

func side(s finding.Side) phrase { return sprintf("%v: %v%v", s.Ranks, opAndValues(s), at(s.Op)) }

// opAndValues does not repeat the kind if that is the op's name, as in "all_reduce#7 of float32[16]".
func opAndValues(s finding.Side) phrase {
	name, _, numbered := strings.Cut(s.Op.Name, "#")
	switch kind := s.Values.Kind.String(); {
	case numbered && name == s.Values.Attrs: // all that is known of it is its name
		return sprintf("%v", s.Op)
	case numbered && strings.ReplaceAll(name, "_", "") == kind:
		return sprintf("%v%v", s.Op, phrase(strings.TrimPrefix(values(s.Values), kind)))
	}
	return sprintf("%v, %v", s.Op, s.Values)
}

func nested(n finding.Nested) phrase {
	var where strings.Builder
	for _, scope := range n.Scopes {
		where.WriteString(string(sprintf(" in %v", scope)))
	}
	if n.TopLevel {
		where.WriteString(" at the top level")
	} else if n.Scopes == nil {
		where.WriteString(" in a nested scope")
	}
	return sprintf("rank %d has %v%v%v", n.Op.Rank, n.Op.Name, phrase(where.String()), at(n.Op))
}

const keepOnEveryRank = "Use its result on every rank, or make it a control output."

func prunedApart(c finding.PrunedOnOneRank) phrase {
	return sprintf("nothing that rank %d fetches needs %v, so it may be pruned there, "+
		"and rank %d would wait for good%v", c.Pruned.Rank, c.Pruned.Name, c.Kept.Rank, at(c.Pruned, c.Kept))
}
