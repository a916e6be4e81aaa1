// Package relay carries collectives between ranks that run in other processes, and hand it their data.
//
// It keeps the rules of package host: nothing is buffered, an instance meets when all its members head their lanes,
// and ops that meet and disagree hang. It differs in what a framework's programs need. Groups appear as they are
// used, the caller chooses each op's lane, blocks may differ in size, and an op may be hollow, with a size but no data.
package relay

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Kind is a kind of communication.
type Kind string

// The kinds.
const (
	AllReduce     Kind = "allreduce"
	Reduce        Kind = "reduce"
	ReduceScatter Kind = "reducescatter"
	Broadcast     Kind = "broadcast"
	AllGather     Kind = "allgather"
	Gather        Kind = "gather"
	Scatter       Kind = "scatter"
	AllToAll      Kind = "alltoall"
	Barrier       Kind = "barrier"
	Send          Kind = "send"
	Recv          Kind = "recv"
)

// Anyone is the peer of a receive from any member.
const Anyone = -1

// MaxMembers bounds a group.
const MaxMembers = 1 << 16

// An Op is one member's part in an instance. Members are named by their slots, from 0 to Members-1.
type Op struct {
	// ID is the caller's own.
	ID      int64  `json:"id"`
	Group   string `json:"group"`
	Members int    `json:"members"`
	Slot    int    `json:"slot"`

	Kind      Kind             `json:"kind"`
	DType     tensor.DType     `json:"dtype"`
	Reduction tensor.Reduction `json:"reduction"`
	// Peer is the root, or the other end of a transfer. Transfers pair only with those of the same Tag.
	Peer int `json:"peer"`
	Tag  int `json:"tag"`

	// Gives and Takes count the bytes that go in and come out. Where each member is given a part of its own,
	// Parts counts the bytes for each.
	Gives int   `json:"gives"`
	Takes int   `json:"takes"`
	Parts []int `json:"parts"`
	// Data holds what the op gives, unless it is Hollow. A Blind op has no use for the data of its result.
	Data   []byte `json:"-"`
	Hollow bool   `json:"hollow"`
	Blind  bool   `json:"blind"`
	// MadeUp is passed on to all results that depend on the data.
	MadeUp bool `json:"made_up"`

	rank    int
	lane    *lane
	offsets []int // of its parts
}

// A Result is how an op ended.
type Result struct {
	ID int64 `json:"id"`
	// From is the slot that sent what a receive got.
	From   int  `json:"from"`
	Hollow bool `json:"hollow"`
	MadeUp bool `json:"made_up"`
	// Data is in pieces, which other results share.
	Data [][]byte `json:"-"`
}

// A lane runs a rank's batches one after another.
type lane struct {
	batches backend.Queue[[]*Op]
	left    int // unfinished ops of the first
}

type laneID struct {
	rank int
	name string
}

// A channel pairs a group's collectives by position: the first of each queue form an instance.
type channel struct {
	queues  []backend.Queue[*Op]
	present int // queues that are not empty
}

type channelID struct {
	group   string
	members int
}

// A mailbox holds the unpaired transfers to one member, oldest first.
type mailbox struct{ sends, receives []*Op }

type mailboxID struct {
	channelID
	to, tag int
}

// A Relay is the state of one job. It is not safe for concurrent use.
type Relay struct {
	deliver   func(rank int, r Result)
	lanes     map[laneID]*lane
	channels  map[channelID]*channel
	mailboxes map[mailboxID]*mailbox
	arrivals  []*Op // that head their lanes, and have yet to be paired
}

// New returns a relay that hands each result to a function, which must not call it.
func New(deliver func(rank int, r Result)) *Relay {
	return &Relay{
		deliver: deliver, lanes: map[laneID]*lane{}, channels: map[channelID]*channel{},
		mailboxes: map[mailboxID]*mailbox{},
	}
}

// Issue appends a batch to a rank's lane, and carries out all that can then meet. With no name for the lane,
// the batch waits for nothing before it. An invalid batch is refused whole.
func (r *Relay) Issue(rank int, laneName string, batch []*Op) error {
	for _, op := range batch {
		if err := op.check(); err != nil {
			return fmt.Errorf("%s in group %s: %w", op.Kind, op.Group, err)
		}
	}
	if len(batch) == 0 {
		return nil
	}
	id := laneID{rank, laneName}
	l := r.lanes[id]
	if l == nil {
		if l = new(lane); laneName != "" {
			r.lanes[id] = l
		}
	}
	for _, op := range batch {
		op.rank, op.lane = rank, l
	}
	if *l.batches.Push() = batch; l.batches.Len() == 1 {
		r.start(l)
	}
	for ; len(r.arrivals) > 0; r.arrivals = r.arrivals[1:] {
		if op := r.arrivals[0]; op.Kind == Send || op.Kind == Recv {
			r.post(op)
		} else {
			r.arrive(op)
		}
	}
	r.arrivals = nil
	return nil
}

func (r *Relay) start(l *lane) {
	batch := *l.batches.At(0)
	l.left, r.arrivals = len(batch), append(r.arrivals, batch...)
}

func (r *Relay) finish(op *Op, result Result) {
	if result.ID = op.ID; op.Blind || result.Hollow {
		result.Data = nil
	}
	r.deliver(op.rank, result)
	l := op.lane
	if l.left--; l.left == 0 {
		*l.batches.At(0) = nil
		if l.batches.Pop(); l.batches.Len() > 0 {
			r.start(l)
		}
	}
}

func (r *Relay) arrive(op *Op) {
	id := channelID{op.Group, op.Members}
	c := r.channels[id]
	if c == nil {
		c = &channel{queues: make([]backend.Queue[*Op], op.Members)}
		r.channels[id] = c
	}
	q := &c.queues[op.Slot]
	if *q.Push() = op; q.Len() > 1 {
		return
	}
	for c.present++; c.present == len(c.queues); {
		members := make(instance, len(c.queues))
		for i := range members {
			members[i] = *c.queues[i].At(0)
		}
		if !members.agree() {
			return // the channel is never ready again: its members hang
		}
		for i, result := range members.results() {
			*c.queues[i].At(0) = nil
			if c.queues[i].Pop(); c.queues[i].Len() == 0 {
				c.present--
			}
			r.finish(members[i], result)
		}
	}
}

func (r *Relay) post(op *Op) {
	id := mailboxID{channelID{op.Group, op.Members}, op.Slot, op.Tag}
	if op.Kind == Send {
		id.to = op.Peer
	}
	box := r.mailboxes[id]
	if box == nil {
		box = new(mailbox)
		r.mailboxes[id] = box
	}
	mine, theirs := &box.sends, &box.receives
	if op.Kind == Recv {
		mine, theirs = theirs, mine
	}
	i := slices.IndexFunc(*theirs, func(other *Op) bool {
		send, receive := ends(op, other)
		return receive.Peer == send.Slot || receive.Peer == Anyone
	})
	if i < 0 {
		*mine = append(*mine, op)
		return
	}
	send, receive := ends(op, (*theirs)[i])
	if *theirs = slices.Delete(*theirs, i, i+1); len(box.sends)+len(box.receives) == 0 {
		delete(r.mailboxes, id) // some programs use a new tag for each transfer
	}
	if send.Gives <= receive.Takes { // or else both hang
		r.finish(send, Result{})
		r.finish(receive, instance{send}.passOn([][]byte{send.Data}))
	}
}

func ends(a, b *Op) (send, receive *Op) {
	if a.Kind == Send {
		return a, b
	}
	return b, a
}
