package pb

import "github.com/lockstep-sched/lockstep/internal/format"

// The fields of a NodeDef.
const (
	NodeName = 1 + iota
	NodeOp
	NodeInput
	NodeDevice
	NodeAttr
)

// short returns the end of the field at b[i], if it has that number and its length takes one byte; else i.
func short(b []byte, i, num int) int {
	if i+1 < len(b) && int(b[i]) == num<<3|2 && b[i+1] < 0x80 && i+2+int(b[i+1]) <= len(b) {
		return i + 2 + int(b[i+1])
	}
	return i
}

// SplitNode cuts a NodeDef that starts as TensorFlow writes it: with a name, an op and any
// inputs. It returns no op if the node starts otherwise, or its name is empty or long.
func SplitNode(node []byte) (name, op []byte, inputs int32, rest []byte) {
	afterName := short(node, 0, NodeName)
	end := short(node, afterName, NodeOp)
	if afterName <= 2 || end == afterName {
		return nil, nil, 0, nil
	}
	name, op = node[2:afterName], node[afterName+2:end]
	for next := short(node, end, NodeInput); next > end; next = short(node, end, NodeInput) {
		end = next
		inputs++
	}
	return name, op, inputs, node[end:]
}

// NextInput returns the first input among some fields of a NodeDef, and the fields after it.
func NextInput(fields []byte) (input string, rest []byte) {
	start := short(fields, short(fields, 0, NodeName), NodeOp)
	if end := short(fields, start, NodeInput); end > start {
		return format.String(fields[start+2 : end]), fields[end:]
	}
	f := Read(fields)
	for f.Next() {
		if f.Num == NodeInput {
			return f.Text(), fields[f.end:]
		}
	}
	return "", nil
}
