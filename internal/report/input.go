package report

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func (w *writer) input(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.UnknownTarget:
		where := "the " + count(len(c.Files), "file")
		if len(c.Files) == 1 {
			where = sprintf("%v", c.Files[0])
		}
		w.say("unknown target %v: no node of %v has that name%v", quoted(c.Target), where, didYouMean(c.Nearest))
	case finding.UnknownOpType:
		w.say("the input has no %v %v%v", phrase(c.Term), quoted(c.Type), didYouMean(c.Nearest))
		w.advise("Correct it in %v, or leave it out.", w.opsOption())
	case finding.OpsFixed:
		w.say("the files are %v, whose ops cannot be renamed", c.Format)
		w.advise("Leave %v out of %v.", c.Type, w.opsOption())
	case finding.UnknownGroup:
		if c.Known == nil {
			w.say("there is no group %v: the input names none", quoted(c.Group))
		} else {
			w.say("there is no group %v: the graph has %v", quoted(c.Group), names(c.Known, 8))
		}
		w.advise("Correct it in %v, or leave it out.", w.groupsOption())
	case finding.MembersUnknown:
		w.say("%v: node %v of rank %d: group %v has no members%v",
			c.Op.Place, quoted(c.Op.Name), c.Op.Rank, quoted(c.Group), didYouMean(c.Nearest))
		w.advise("List them %v.", w.whereToList(c.Group, c.Field))
	case finding.MembersConflict:
		w.membersConflict(c)
	case finding.SizeInOptions:
		w.sizeForMembers(c.SizeForMembers)
		w.advise("That goes in %v.", w.groupOption(c.Group, sprintf("0-%d", c.Size-1)))
	case finding.SizeForMembers:
		w.sizeForMembers(c)
	case finding.MembersGuessed:
		who := sprintf("%v", c.Members)
		if c.FromUse {
			who = sprintf("just the ranks that use it (%v)", c.Members)
		}
		w.say("group %v has %v, since the input does not list its members", c.Group, who)
		w.advise("If it has others, list them %v.", w.whereToList(c.Group, c.Field))
	case finding.RanksMissing:
		missing := sprintf("rank %d", c.First)
		if c.Count > 1 {
			missing += " and " + count(c.Count-1, "other")
		}
		w.say("the input has %v, but lacks %v", c.Given, missing)
		w.advise("Pass every rank's graph or, if this is the whole job, number the ranks from 0 or list them with %v.",
			w.groupsOption())
	case finding.OneRankForAll:
		if c.Rank == nil {
			w.say("every rank runs the graph in %v", c.File)
		} else {
			w.say("only rank %d was given, and every other rank runs the same graph", *c.Rank)
		}
	case finding.OneRankNamesPeers:
		w.say("rank %d is the whole input: it names its peers, so it cannot stand for the other ranks", c.Rank)
		w.advise("Pass their files too.")
	case finding.OutsidersUnseen:
		w.say("only rank %d was given, and it does not show what ranks outside group %v run in place of "+
			"that group's ops", c.Rank, quoted(c.Group))
		w.advise("Pass every rank's file.")
	case finding.OpMayCommunicate:
		w.opMayCommunicate(c)
	case finding.PredicateVaries:
		w.predicateVaries(c)
	default:
		return false
	}
	return true
}

// quoted gives a name in quotes, as one that may be misspelt is best shown.
func quoted(name string) phrase { return sprintf("%q", phrase(name)) }

func didYouMean(nearest string) phrase {
	if nearest == "" {
		return ""
	}
	return sprintf("; did you mean %v?", quoted(nearest))
}

func (w *writer) whereToList(group, field string) phrase {
	if field == "" {
		return "with " + w.groupOption(group, "RANKS")
	}
	return sprintf("in %v, or with %v", quoted(field), w.groupOption(group, "RANKS"))
}

func (w *writer) membersConflict(c finding.MembersConflict) {
	here := sprintf("%v: group %v has %v", c.Place, quoted(c.Group), communicators(c.Members))
	if c.InOptions {
		w.say("%v, but the options give it %v", here, communicators(c.OtherMembers))
		w.advise("Correct the file, or leave the group out of %v.", w.groupsOption())
	} else {
		w.say("%v here, but %v at %v; one name must mean one group", here, communicators(c.OtherMembers), c.OtherPlace)
	}
}

func communicators(parts [][]int) phrase {
	var worded []string
	for _, ranks := range parts {
		if len(worded) == maxLines {
			worded = append(worded, "...")
			break
		}
		if len(ranks) > 0 {
			worded = append(worded, string(sprintf("%v", ranks)))
		}
	}
	if worded == nil {
		return "no ranks"
	}
	return phrase(strings.Join(worded, "; "))
}

func (w *writer) sizeForMembers(c finding.SizeForMembers) {
	w.say("group %v has rank %d as its only member", quoted(c.Group), c.Size)
	w.advise("If %d is its size, list the ranks from 0 to %d.", c.Size, c.Size-1)
}

func (w *writer) opMayCommunicate(c finding.OpMayCommunicate) {
	if c.Type == "" || c.Type == graph.Compute.String() {
		w.say("it was read as compute, but has a %v", quoted(c.Field))
		w.advise("Give it its real op, or remove that.")
		return
	}
	read := sprintf("op %v was read as compute", quoted(c.Type))
	switch {
	case c.Resembles != "":
		w.say("%v, but looks like %v", read, quoted(c.Resembles))
		w.advise("Spell it so, or pass %v.", w.opOption(c.Type, phrase(c.Resembles)))
	case c.Field != "":
		w.say("%v, but has a %v", read, quoted(c.Field))
		w.advise("If it communicates, pass %v.", w.opOption(c.Type, "KIND"))
	default:
		w.say("%v, but is named like a collective", read)
		w.advise("If it is one, pass %v.", w.opOption(c.Type, "KIND"))
	}
	w.advise("If it is compute, pass %v.", w.opOption(c.Type, "compute"))
}

var variations = map[finding.Variation]phrase{
	finding.PartitionID:  "partition-id",
	finding.ReplicaID:    "replica-id",
	finding.OwnRank:      "the rank, by way of",
	finding.ShardedData:  "the sharded data of",
	finding.ReplicaInput: "each replica's own",
	finding.FromOutside:  "what each device gets from",
}

func (w *writer) predicateVaries(c finding.PredicateVaries) {
	source := sprintf("%v %v", variations[c.Varies], mention(c.From))
	if c.Op.Name == "" {
		w.say("the predicate of %v derives from %v, so ranks may differ in the collectives that they run",
			mention(c.Under), source)
		return
	}
	w.say("devices may disagree on whether to run a collective, and would then hang")
	w.say("  collective: %v", mention(c.Op))
	w.say("  is under the %v %v", c.UnderType, mention(c.Under))
	w.say("  whose predicate derives from %v", source)
}
