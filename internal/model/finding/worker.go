package finding

import (
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// These are found by the worker, whose ranks are the devices of one process.

// A DeviceOp is a collective in the lane of one of the worker's devices.
type DeviceOp struct {
	Device                int
	Name                  string
	Group, GroupSize, Key int64
	Kind                  graph.Kind
	Reduce                tensor.Reduction
	Input                 string // its type and shape
}

// DevicesSwapped is two devices of a group that issue different instances next.
type DevicesSwapped struct{ Ops []DeviceOp }

func (DevicesSwapped) Class() Class { return Class{"devices-swapped", Deadlock} }

// DevicesDeadlocked is the op at the head of every device's lane, when none can meet.
type DevicesDeadlocked struct{ Ops []DeviceOp }

func (DevicesDeadlocked) Class() Class { return Class{"devices-deadlocked", Deadlock} }

// GroupTimedOut is a group whose members did not all arrive in time. Ops head the lanes.
type GroupTimedOut struct {
	Group   int64
	Timeout time.Duration `evidence:"timeout_ns"`
	Ops     []DeviceOp
}

func (GroupTimedOut) Class() Class { return Class{"group-timed-out", Deadlock} }

// TensorTimedOut is a device that did not send a tensor in time.
type TensorTimedOut struct {
	Sender  string
	Timeout time.Duration `evidence:"timeout_ns"`
}

func (TensorTimedOut) Class() Class { return Class{"tensor-timed-out", Deadlock} }

// DevicesDisagree is two members of an instance that pass different values.
type DevicesDisagree struct{ Ops []DeviceOp }

func (DevicesDisagree) Class() Class { return Class{"devices-disagree", Mismatch} }

// SendersMiscounted is a broadcast that has no sender, or several.
type SendersMiscounted struct {
	Senders int
	Ops     []DeviceOp
}

func (SendersMiscounted) Class() Class { return Class{"senders-miscounted", Mismatch} }

// GroupSizeDiffers is an op that gives its group another size than earlier ops did.
type GroupSizeDiffers struct {
	Op   DeviceOp
	Size int64
}

func (GroupSizeDiffers) Class() Class { return Class{"group-size-differs", Mismatch} }

// GroupFull is an op of a device that its group has no place for.
type GroupFull struct {
	Op      DeviceOp
	Members []int
}

func (GroupFull) Class() Class { return Class{"group-full", Mismatch} }

// KeyIssuedTwice is two calls that wait on one device with one instance key.
type KeyIssuedTwice struct{ Ops []DeviceOp }

func (KeyIssuedTwice) Class() Class { return Class{"key-issued-twice", Race} }

// CallsCrossed is the parts of two calls that use one instance key, and face each other.
type CallsCrossed struct {
	Ops []DeviceOp
	// Met is set if that was seen only after data had moved.
	Met bool
}

func (CallsCrossed) Class() Class { return Class{"calls-crossed", Race} }

// InstanceKeyShared is two ops of a function that one device may run in either order, under one key.
type InstanceKeyShared struct {
	Ops        [2]string
	Group, Key int64
}

func (InstanceKeyShared) Class() Class { return Class{"instance-key-shared", Race} }

// DialForbidden is an address from which a client wants a tensor fetched.
type DialForbidden struct{ Address string }

func (DialForbidden) Class() Class { return Class{"dial-forbidden", Obstacle} }

// WorkerExposed is an address at which anyone on the network could use the worker.
type WorkerExposed struct{}

func (WorkerExposed) Class() Class { return Class{"worker-exposed", Obstacle} }

// WorkerUnauthenticated is such an address, when the user has allowed it.
type WorkerUnauthenticated struct{}

func (WorkerUnauthenticated) Class() Class { return Class{"worker-unauthenticated", Warning} }
