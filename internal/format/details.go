package format

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
)

// Details are the fields of an op that give its [graph.Splits] and its [graph.CallInfo]. A file
// may use such a name for something of its own, so a value of another form is no error:
// it counts as an unknown field.
type Details struct {
	splits graph.Splits
	call   graph.CallInfo
}

// IsDetail reports whether a field is one of the [Details].
func IsDetail(key string) bool {
	return IsCounts(key) || key == "operand" || key == "thread" || key == "stream" || key == "stack"
}

// IsCounts reports whether a field is one of an op's two lists of counts.
func IsCounts(key string) bool { return key == "send_counts" || key == "recv_counts" }

// Set reads one of the fields of an op of some kind, and reports whether it could. A list
// of counts is as in "[2, null]" or "2,?", and a stack has a line for each frame.
func (d *Details) Set(kind graph.Kind, key, value string) (ok bool) {
	send, recv := kind.Splittable()
	switch {
	case key == "send_counts" && send:
		d.splits.Send, ok = counts(value)
		return ok
	case key == "recv_counts" && recv:
		d.splits.Recv, ok = counts(value)
		return ok
	case key == "operand":
		d.call.Operand = value
	case key == "thread":
		d.call.Thread = value
	case key == "stream":
		d.call.Stream = value
	case key == "stack":
		d.call.Stack = strings.FieldsFunc(value, func(r rune) bool { return r == '\n' })
	default:
		return false
	}
	return true
}

// Apply gives an op what was read. Its node's source defaults to the innermost frame.
func (d *Details) Apply(n *graph.Node, op *graph.Op) {
	if d.splits.Send != nil || d.splits.Recv != nil {
		op.Splits = new(d.splits)
	}
	if c := &d.call; c.Operand != "" || c.Thread != "" || c.Stream != "" || len(c.Stack) > 0 {
		op.Call = new(d.call)
	}
	if n.Source == "" && len(d.call.Stack) > 0 {
		n.Source = d.call.Stack[0]
	}
}

func counts(value string) (list []int64, ok bool) {
	for _, field := range splitList(value) {
		n, err := strconv.ParseUint(field, 10, 63)
		switch {
		case err == nil:
			list = append(list, int64(n))
		case field == "null", field == "?":
			list = append(list, -1)
		default:
			return nil, false
		}
	}
	return list, true
}

// splitList returns the items of "[8, 1024]", "8,1024" or "8x1024".
func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune("[](),x \t\r\n", r) })
}
