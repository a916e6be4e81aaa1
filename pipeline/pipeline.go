// Package pipeline feeds requests through stages that run side by side, and
// measures them.
//
// Each replica of a stage owns a few slots of tensors, allocated up front on its
// GPU or on the host. It fills one and queues a signal that names it; a replica of
// the next stage reads the tensors in place and then releases the slot. Queues are
// bounded, and a request costs no allocation.
//
// Latency starts when a request was due, so time behind a full queue counts; service time leaves out the waiting.
// Requests keep their order if every earlier stage has one replica. Graphs on GPUs take turns, since two at once
// could start their collectives in different orders.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// Host stands in a list of GPUs for the processor and its memory.
const Host = -1

// With [Config.StopWhenFull], the error of a run may wrap these.
var (
	// ErrInputFull means that requests came faster than the first stage took them.
	ErrInputFull = errors.New("the input queue is full")
	// ErrQueueFull means that a later stage fell behind: the queue before it was
	// full, or held all the slots of a replica that feeds it.
	ErrQueueFull = errors.New("a later queue is full")
)

const (
	defaultQueueSize = 500
	defaultSlots     = 100

	maxReplicas  = 4096 // in all
	maxQueueSize = 1 << 20
	maxSlots     = 1 << 16
	maxSignals   = 1 << 24 // the capacity of all queues, and the number of tensors in all slots
	maxInterval  = 24 * time.Hour
	maxSlotBytes = 4 << 30
	maxHostBytes = 64 << 30 // in all
)

// A Config describes a run. Errors name its fields as a config file does.
type Config struct {
	Stages []Stage
	// Requests is how many to send.
	Requests int
	// MeanInterval is the mean time between Poisson arrivals, which Seed fixes.
	// With 0, all requests arrive at the start.
	MeanInterval time.Duration
	Seed         uint64
	// QueueSize bounds each queue. The default is 500.
	QueueSize int
	// Slots is how many outputs a replica can have in flight. The default is 100.
	Slots int
	// PerGPUQueues keeps a request on one GPU from stage to stage. The input
	// queue, and those on either side of a graph, are still shared.
	PerGPUQueues bool
	// StopWhenFull ends the run where a full queue would block.
	StopWhenFull bool
	// HostOnly uses no GPU. Their numbers then only label replicas and queues.
	HostOnly bool
}

// A Stage does one part of the work on every request. It needs Do or Graph.
type Stage struct {
	Name string
	// GPUs has an entry for each replica; repeats share a GPU. The default is one
	// replica on the Host.
	GPUs []int
	// Output describes the tensors that the stage writes, if any.
	Output []Spec

	// Do handles one request. Replicas call it concurrently. An error or a panic
	// stops the run, and once the context has ended it should return soon.
	Do func(ctx context.Context, c *Call) error
	// Setup, if set, runs on each replica's goroutine before the clock starts.
	// Its cleanup, if not nil, runs there after the clock has stopped.
	Setup func(ctx context.Context, replica int) (cleanup func() error, err error)

	// Graph, if set, takes the place of Do and Setup.
	Graph *Graph
}

// A Call is one request at one replica. Its buffers are reused once Do returns,
// so any GPU work on them must have ended by then.
type Call struct {
	// Request numbers the requests from 0, in their order of arrival.
	Request int
	// Replica is an index into the stage's GPUs.
	Replica int
	// In is what the previous stage wrote. Out holds whatever it last held.
	In, Out []Buffer

	// The built-in models keep these for the replica.
	timer   *time.Timer
	scratch []byte
}

// replicas returns the GPU of each goroutine that serves the stage.
func (s *Stage) replicas() []int {
	if len(s.GPUs) == 0 || s.Graph != nil {
		return []int{Host}
	}
	return s.GPUs
}

// perGPU reports whether each GPU has its own queue before stage i.
func (c *Config) perGPU(i int) bool {
	return c.PerGPUQueues && i > 0 && c.Stages[i-1].Graph == nil && c.Stages[i].Graph == nil
}

// slots returns how many slots each replica of stage i owns.
func (c *Config) slots(i int) int {
	switch {
	case len(c.Stages[i].Output) == 0:
		return 0
	case i == len(c.Stages)-1:
		return 1 // nobody reads it
	case c.Slots == 0:
		return defaultSlots
	}
	return c.Slots
}

func (c *Config) queueSize() int {
	if c.QueueSize == 0 {
		return defaultQueueSize
	}
	return c.QueueSize
}

// input describes the tensors that stage i reads.
func (c *Config) input(i int) []Spec {
	if i == 0 {
		return nil
	}
	return c.Stages[i-1].Output
}

// label names stage i in errors.
func (c *Config) label(i int) string {
	if name := c.Stages[i].Name; name != "" {
		return fmt.Sprintf("stage %d (%s)", i, text.Name(name))
	}
	return fmt.Sprint("stage ", i)
}

func (c *Config) validate() error {
	switch {
	case len(c.Stages) == 0:
		return errors.New("pipeline: it needs at least one stage")
	case c.Requests < 1:
		return fmt.Errorf("requests: must be at least 1, not %d", c.Requests)
	case c.MeanInterval < 0 || c.MeanInterval > maxInterval:
		return fmt.Errorf("mean_interval_ms: must be from 0 to a day, not %v", c.MeanInterval)
	case c.QueueSize < 0 || c.QueueSize > maxQueueSize:
		return fmt.Errorf("queue_size: must be from 1 to %d, not %d", maxQueueSize, c.QueueSize)
	case c.Slots < 0 || c.Slots > maxSlots:
		return fmt.Errorf("slots: must be from 1 to %d, not %d", maxSlots, c.Slots)
	}
	var replicas, capacity, tensors, hostBytes int64
	for i := range c.Stages {
		s := &c.Stages[i]
		replicas += int64(max(len(s.GPUs), 1))
		if replicas > maxReplicas {
			return fmt.Errorf("pipeline[%d].gpus: a pipeline may have %d replicas in all", i, maxReplicas)
		}
		if err := c.validateStage(i); err != nil {
			return fmt.Errorf("pipeline[%d].%w", i, err)
		}
		queues := 1
		if c.perGPU(i) {
			queues = len(distinct(s.replicas()))
		}
		capacity += int64(queues) * int64(c.queueSize())
		for _, gpu := range s.replicas() {
			tensors += int64(c.slots(i)) * int64(len(s.Output))
			if gpu == Host || c.HostOnly {
				hostBytes += int64(c.slots(i)) * slotBytes(s.Output)
			}
		}
	}
	switch {
	case capacity > maxSignals:
		return fmt.Errorf("queue_size: the queues would hold %d requests in all, and the limit is %d",
			capacity, maxSignals)
	case tensors > maxSignals:
		return fmt.Errorf("slots: they would hold %d tensors in all, and the limit is %d", tensors, maxSignals)
	case hostBytes > maxHostBytes:
		return fmt.Errorf("slots: they would take %d GiB of host memory, and the limit is %d",
			hostBytes>>30, maxHostBytes>>30)
	}
	return nil
}

// validateStage returns an error that starts with the name of a field.
func (c *Config) validateStage(i int) error {
	s := &c.Stages[i]
	if (s.Do == nil) == (s.Graph == nil) || s.Graph != nil && s.Setup != nil {
		return errors.New("model: a stage needs either a function or a graph")
	}
	for k, gpu := range s.GPUs {
		if gpu < Host {
			return fmt.Errorf("gpus[%d]: %d is neither a GPU nor %d, the host", k, gpu, Host)
		}
	}
	if err := validateOutput(s.Output); err != nil {
		return err
	}
	if c.perGPU(i) {
		if before, own := distinct(c.Stages[i-1].replicas()), distinct(s.replicas()); !slices.Equal(before, own) {
			return fmt.Errorf("gpus: with a queue per GPU they must be the previous stage's, %v, not %v", before, own)
		}
	}
	return nil
}

func distinct(gpus []int) []int { return slices.Compact(slices.Sorted(slices.Values(gpus))) }
