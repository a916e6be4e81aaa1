package program

import "github.com/lockstep-sched/lockstep/graph"

// An operandUse says that a rank passes an operand to some collective of a group.
type operandUse struct {
	rank    int
	group   graph.GroupID
	operand string
}

// operandOf returns what an op moves, or nothing for a transfer, whose ends are two tensors.
func (p *Program) operandOf(id OpID) operandUse {
	op := p.Graph.Op(p.Ops[id].Node)
	if op.Call == nil || op.Kind.PointToPoint() {
		return operandUse{}
	}
	return operandUse{p.RankOf(id), op.Group, op.Call.Operand}
}

// operandsCross reports whether two members of an instance pass different operands, and
// each also uses the other's. A difference alone may be right: a root passes its weights
// where the others pass a buffer. In a trace, swaps are for package trace to find.
func (p *Program) operandsCross(instance InstanceID) bool {
	if !p.Graph.HasDetails() || p.Graph.Traits().Prefix {
		return false
	}
	distinct := make([]operandUse, 0, maxOperands) // the first member with each operand
	for _, m := range p.Members(instance) {
		own := p.operandOf(m)
		if own.operand == "" {
			continue
		}
		seen := false
		for _, other := range distinct {
			if other.operand == own.operand {
				seen = true
			} else if p.uses(own, other.operand) && p.uses(other, own.operand) {
				return true
			}
		}
		if !seen && len(distinct) < maxOperands {
			distinct = append(distinct, own)
		}
	}
	return false
}

// maxOperands keeps the work linear where each rank names its operands in its own way.
const maxOperands = 8

// uses reports whether the rank that has one use passes an operand in that group.
func (p *Program) uses(by operandUse, operand string) bool {
	if p.operandUses == nil {
		p.operandUses = map[operandUse]bool{}
		for op := range OpID(len(p.Ops)) {
			p.operandUses[p.operandOf(op)] = true
		}
	}
	by.operand = operand
	return p.operandUses[by]
}
