package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

const howToTag = "To name a collective alike on all ranks, trace it inside `with lockstep.torch.tag(\"name\"):`."

func (w *writer) fx(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.CallsIndistinct:
		w.say("%v and %v cannot be told apart: both are %v in group %v%v",
			c.Ops[0], c.Ops[1], quoted(c.Key), c.Group, at(c.Ops[:]...))
		w.advise(howToTag)
	case finding.MemberNotAgreeing:
		w.say("group %v includes rank %d, which is not in the group that is agreeing", c.Group, c.Rank)
	case finding.OpaqueCallAstray:
		w.say("ranks %d and %d launch their collectives in different orders, "+
			"and also call %v on different sides of %v%v",
			c.Ops[0].Rank, c.Ops[1].Rank, c.Callee, quoted(c.Key), at(c.Ops[:]...))
		w.advise("That call may hide a collective, and lockstep cannot move it.")
		w.advise("Make it at the same point on every rank.")
	case finding.OrderUnproved:
		w.say("no order of the collectives could be proved safe")
		for _, warning := range c.Warnings {
			w.say("%v", phrase(warning))
		}
	case finding.NoProcessGroup:
		w.say("no process group is up, so this rank planned alone. That is safe only if every rank does so, and has "+
			"the same collectives, with the same dependencies among them, and so the same digest: %v", c.Digest)
	case finding.KeysFromInputs:
		w.advise("A key holds a collective's signature and the inputs that it derives from, or its tag.")
		w.advise(howToTag)
	case finding.EffectsKeepOrder:
		w.advise("A graph also keeps the order of its mutations, its random ops and its calls of unknown code.")
	default:
		return false
	}
	return true
}

// AddAdvice puts the advice of a cause under that of a finding which it goes with.
func (a Audience) AddAdvice(advice string, c finding.Cause) string {
	return paragraph(advice, a.Word(c).Advice)
}
