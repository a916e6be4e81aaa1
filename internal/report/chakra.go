package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) chakra(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.DependencyMissing:
		w.say("it depends on id %d, which the file lacks; the file may be cut short", c.ID)
	case finding.NodeMayCommunicate:
		w.say("it was read as compute, but may communicate; " +
			"a collective needs the type COMM_COLL_NODE, and this one has no comm_type or another type")
	case finding.UnknownCommType:
		w.say("it has comm_type %d, which is not known", c.CommType)
	case finding.TransferLeftOut:
		w.say("it was left out, since a transfer needs comm_src or comm_dst, and the trace of that rank")
	default:
		return false
	}
	return true
}
