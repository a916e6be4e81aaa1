package report

import (
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

const (
	plannedAlone = "Ranks that arrive in separate calls are planned alone. " +
		"Give them the same dependencies, or call one function that holds them all."
	oneAtATime   = "Make such calls one at a time, or under the worker's device scope, or give each its own key."
	nothingMoved = "No data has moved."
)

// A client sees only a message, so the first word of each fault says what kind it is.
func (w *writer) worker(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.DevicesSwapped:
		w.say("swap: the devices of a group issue different collectives next")
		list(w, c.Ops, deviceOp)
		w.advise(plannedAlone)
	case finding.DevicesDeadlocked:
		w.say("deadlock: every device waits for another")
		list(w, c.Ops, deviceOp)
		w.advise(plannedAlone)
	case finding.GroupTimedOut:
		w.say("hang: group %d did not meet in %v", c.Group, c.Timeout)
		list(w, c.Ops, deviceOp)
		w.say("The other devices issue nothing.")
		w.advise("Every member of a group must be a device of this worker, in this context.")
	case finding.TensorTimedOut:
		w.say("hang: %v sent nothing in %v", quoted(c.Sender), c.Timeout)
	case finding.DevicesDisagree:
		w.say("mismatch: the members of a collective disagree")
		list(w, c.Ops, deviceOp)
		w.say(nothingMoved)
	case finding.SendersMiscounted:
		w.say("mismatch: a broadcast has %d senders", c.Senders)
		list(w, c.Ops, deviceOp)
		w.advise("It needs exactly one.")
	case finding.GroupSizeDiffers:
		w.say("mismatch: %v, but the group has size %d", deviceOp(c.Op), c.Size)
	case finding.GroupFull:
		w.say("mismatch: %v, but the group is already %v", deviceOp(c.Op), c.Members)
	case finding.KeyIssuedTwice:
		w.crossed("one device issues an instance key twice at once", c.Ops, nothingMoved)
	case finding.CallsCrossed:
		if c.Met {
			w.crossed("two calls ran at once with one instance key, and their parts met each other", c.Ops,
				"Its peers have met another call's op, and may have updated variables with the result.")
		} else {
			w.crossed("the parts of two calls with one instance key face each other", c.Ops, nothingMoved)
		}
	case finding.InstanceKeyShared:
		w.say("%v and %v both have instance key %d of group %d, and either may run first, "+
			"so their peers could meet the wrong one", phrase(c.Ops[0]), phrase(c.Ops[1]), c.Key, c.Group)
		w.advise("Give each a key of its own.")
	case finding.DialForbidden:
		w.say("the worker may not dial %v to fetch a tensor", quoted(c.Address))
		w.advise("Its operator can allow that with %v.", w.pick("--allow-dial", "worker.Options.AllowDial"))
	case finding.WorkerExposed:
		w.say("whoever can reach it could run ops, so it needs mutual TLS")
		w.advise("Give %v. A stock TensorFlow client cannot speak TLS: tunnel it to loopback, "+
			"or %v on a network that you trust.", w.pick("--tls-cert, --tls-key and --tls-ca", "worker.Options.TLS"),
			w.pick("pass --insecure", "set worker.Options.Insecure"))
	case finding.WorkerUnauthenticated:
		w.say("the worker has no authentication: " +
			"whoever can reach this port can run ops and end other clients' contexts")
	default:
		return false
	}
	return true
}

func (w *writer) crossed(how phrase, ops []finding.DeviceOp, damage phrase) {
	w.say("crossed: %v", how)
	list(w, ops, deviceOp)
	w.say("%v", damage)
	w.advise(oneAtATime)
}

func deviceOp(op finding.DeviceOp) phrase {
	what := phrase(strings.TrimSpace(op.Kind.String() + " " + string(op.Reduce)))
	return sprintf("CPU:%d issues %v (group %d of size %d, key %d, %v of %v)",
		op.Device, op.Name, op.Group, op.GroupSize, op.Key, what, op.Input)
}

// FunctionRefused says why the worker will not run a function.
func FunctionRefused(name, reason string) string {
	return string(sprintf("%v is refused: %v", name, phrase(reason)))
}
