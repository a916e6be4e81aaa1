package ops

import (
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// decodedSize is about how many times its size on the wire a decoded function takes.
const decodedSize = 8

type function struct {
	*wire.Function
	library  map[string]*wire.Function // that came with it
	account  *quota.Account
	programs map[int]*program // by the device that it is called on; guarded by functionsMu
}

// A refusal is the error of a function whose collectives no edges can order.
type refusal struct{ error }

func (r refusal) GRPCStatus() *status.Status { return status.Convert(r.error) }

func refuse(function, reason string) error {
	return refusal{status.Error(codes.FailedPrecondition, report.FunctionRefused(function, reason))}
}

// Register stores a function, and orders its collectives. It fails if they cannot
// be ordered. Any other fault waits for a call, since clients register all their
// functions with every worker, wherever those are to run.
func (e *Env) Register(m *wire.RegisterFunction) error {
	name := m.GetFunction().GetSignature().GetName()
	if name == "" {
		return invalid("a function needs a name")
	}
	f := &function{
		Function: m.Function, library: map[string]*wire.Function{}, account: e.Account.Open(),
		programs: map[int]*program{},
	}
	if err := f.account.Charge(int64(quota.Overhead + decodedSize*proto.Size(m))); err != nil {
		return err
	}
	for _, callee := range m.Library.GetFunctions() {
		f.library[callee.GetSignature().GetName()] = callee
	}
	// A refused function is stored too: clients only log the refusal, so a call must repeat it.
	e.functionsMu.Lock()
	if e.functions == nil {
		e.functions = map[string]*function{}
	}
	if old := e.functions[name]; old != nil {
		old.account.Close()
	}
	e.functions[name] = f
	e.functionsMu.Unlock()

	p, err := e.flatten(f, 0)
	if err != nil || len(p.collectives) == 0 || p.mixed() {
		return nil
	}
	if err := e.install(f, 0, p); errors.As(err, new(refusal)) {
		return err
	}
	return nil
}

// mixed reports whether the device of the call decides which ops share a rank.
func (p *program) mixed() bool {
	return slices.ContainsFunc(p.collectives, func(n *node) bool { return n.placed != p.collectives[0].placed })
}

// Remove forgets a function. Calls in progress go on.
func (e *Env) Remove(name string) error {
	e.functionsMu.Lock()
	defer e.functionsMu.Unlock()
	f := e.functions[name]
	if f == nil {
		return invalid("cannot remove %s: there is no such function", text.Name(name))
	}
	f.account.Close()
	delete(e.functions, name)
	delete(e.split, splitFrom(name))
	return nil
}

func (e *Env) lookUp(name string, device int) (*function, *program) {
	e.functionsMu.Lock()
	defer e.functionsMu.Unlock()
	if f := e.functions[name]; f != nil {
		return f, f.programs[device]
	}
	return nil, nil
}

// instantiate returns the program that a function is when called on a device.
func (e *Env) instantiate(name string, device int) (p *program, err error) {
	f, p := e.lookUp(name, device)
	if f == nil {
		return nil, unknownOp(name)
	}
	if p == nil {
		if p, err = e.flatten(f, device); err == nil {
			err = e.install(f, device, p)
		}
	}
	return p, err
}

// install orders a program, and keeps it for later calls.
func (e *Env) install(f *function, device int, p *program) error {
	if err := p.findGroups(e); err != nil {
		return err
	}
	if err := p.checkKeys(); err != nil {
		return err
	}
	if err := e.serialize(p); err != nil {
		return err
	}
	if err := p.link(); err != nil {
		return err
	}
	if err := f.account.Charge(int64(quota.Overhead * len(p.nodes))); err != nil {
		return err
	}
	e.functionsMu.Lock()
	defer e.functionsMu.Unlock()
	f.programs[device] = p
	e.notePart(p)
	return nil
}

// serialize adds the control edges that order p's collectives.
func (e *Env) serialize(p *program) error {
	if len(p.collectives) == 0 {
		return nil
	}
	scratch := e.Account.Open()
	defer scratch.Close()
	for _, n := range p.nodes {
		if err := scratch.Charge(p.encodedSize(n)); err != nil {
			return wire.At(text.Name(p.name), err)
		}
	}
	data, err := proto.Marshal(p.graphDef(e.Task))
	if err != nil {
		return err
	}
	set, err := graphfile.Options{SkipOffsets: true}.Parse(p.name, data) // no user has seen these bytes
	if err != nil {
		return invalid("%v", err)
	}
	// Key is the policy under which parts that are planned alone agree most often:
	// whenever they have the same collectives, with the same dependencies among them.
	g := set.Graph()
	plan, err := schedule.Serialize(g, schedule.Options{Policy: schedule.Key, Whole: true, ForCommand: e.ForCommand})
	if errors.As(err, new(*schedule.Refusal)) {
		return refuse(p.name, err.Error())
	} else if err != nil {
		return invalid("%s: %v", text.Name(p.name), err)
	}
	for _, edge := range plan.Patch {
		from, okFrom := p.byName[g.Name(edge.From)]
		to, okTo := p.byName[g.Name(edge.To)]
		if !okFrom || !okTo {
			return status.Errorf(codes.Internal, "%s: the plan names a node that the function lacks", text.Name(p.name))
		}
		p.nodes[to].after = append(p.nodes[to].after, from)
	}
	if !plan.Proved && plan.Condition == "" {
		for _, f := range plan.Findings {
			e.Warn(p.name, f)
		}
	}
	return nil
}

// encodedSize returns about how many bytes a node takes in graphDef, which repeats
// the names and attributes that a program shares.
func (p *program) encodedSize(n *node) int64 {
	size := int64(proto.Size(&wire.Node{Name: n.name, Attrs: n.attrs}))
	for _, id := range slices.Concat(n.inputs, n.after) {
		size += int64(len(p.nodes[id].name))
	}
	return size
}

// graphDef spells out what will run, with every call inlined and every node placed.
func (p *program) graphDef(task Task) *wire.Graph {
	g := &wire.Graph{Nodes: []*wire.Node{{Name: startNode, Op: "NoOp"}}} // by which the format is told
	for _, n := range p.nodes {
		def := &wire.Node{Name: n.name, Op: n.op, Device: task.Name(n.device), Attrs: n.attrs}
		if n.kernel == kernels["_Send"] || n.kernel == kernels["_Recv"] {
			def.Op = "NoOp" // a _Send or a _Recv takes no lane, but the reader would doubt its name
		}
		for _, id := range n.inputs {
			def.Inputs = append(def.Inputs, p.nodes[id].name)
		}
		for _, id := range n.after {
			def.Inputs = append(def.Inputs, "^"+p.nodes[id].name)
		}
		g.Nodes = append(g.Nodes, def)
	}
	return g
}
