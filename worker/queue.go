package worker

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// maxUnanswered bounds the requests that a stream reads past one that waits.
const maxUnanswered = 4096

// A batch is a request whose items have been started.
type batch struct {
	service    *service
	session    *session
	account    *quota.Account
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup // its tasks that have goroutines

	tasks []*task // by item; nil for one that needs none
	err   error   // of the item after those
}

// open starts a batch, which the caller must close.
func (s *service) open(ctx context.Context, id uint64) (*batch, error) {
	c, err := s.acquire(id)
	if err != nil {
		return nil, err
	}
	b := &batch{service: s, session: c, account: c.env.Account.Open()}
	b.ctx, b.cancel = join(ctx, c.lifetime)
	return b, nil
}

func (b *batch) close() {
	b.cancel()
	b.background.Wait()
	b.account.Close()
	b.service.release(b.session)
}

// start runs the items in order up to the first that fails, but leaves those that
// must wait to goroutines.
func (b *batch) start(items []*wire.Item) {
	for _, item := range items {
		t, err := b.begin(item)
		if err == nil && t != nil {
			err = b.advance(t)
		}
		b.err = err
		if err != nil {
			return
		}
		b.tasks = append(b.tasks, t)
	}
}

// advance runs a task until it ends, or must wait for another.
func (b *batch) advance(t *task) error {
	b.session.admit(t, true)
	behind := len(t.after) > 0
	if !behind && t.parked == nil {
		b.session.perform(b.ctx, t)
		return t.err
	}
	b.background.Go(func() { b.session.perform(b.ctx, t) })
	if behind {
		return nil
	}
	select {
	case <-t.parked:
		return nil
	case <-t.done:
		return t.err
	}
}

// begin carries out an item, or returns the task that will.
func (b *batch) begin(item *wire.Item) (*task, error) {
	c := b.session
	if err := b.account.Charge(quota.Overhead); err != nil {
		return nil, err
	}
	switch item := item.GetItem().(type) {
	case *wire.Item_Operation:
		return c.operation(item.Operation, b.account)
	case *wire.Item_SendTensor:
		return c.sendTensor(item.SendTensor, b.account)
	case *wire.Item_SendPacked:
		return c.sendPacked(item.SendPacked, b.account)
	case *wire.Item_Decref:
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.forget(handleID{item.Decref.GetOp(), item.Decref.GetOutput()}) {
			return nil, unknownHandle(item.Decref)
		}
	case *wire.Item_RegisterFunction:
		err := c.env.Register(item.RegisterFunction)
		if err != nil {
			b.service.Log.Warn("function refused", "context", c.id, "cause", wire.Status(err).Message())
		}
		return nil, err
	case *wire.Item_RemoveFunction:
		return nil, c.env.Remove(item.RemoveFunction.GetName())
	case *wire.Item_CleanupFunction:
		c.env.EndStep(item.CleanupFunction.GetStep())
	case *wire.Item_Sync:
		// Answers go in order, so this one follows the end of all before it.
	default:
		return nil, status.Error(codes.InvalidArgument, "an item is empty, or of a kind that the worker does not know")
	}
	return nil, nil
}

// answer waits for the batch's tasks.
func (b *batch) answer() (*wire.EnqueueResponse, error) {
	response := &wire.EnqueueResponse{Results: make([]*wire.Result, len(b.tasks))}
	for i, t := range b.tasks {
		if t == nil {
			response.Results[i] = new(wire.Result)
			continue
		}
		<-t.done
		if t.err != nil { // a task ends when its batch's context does
			return nil, t.err
		}
		response.Results[i] = t.result
	}
	if b.err != nil {
		return nil, b.err
	}
	return response, nil
}

func (s *service) Enqueue(ctx context.Context, req *wire.EnqueueRequest) (*wire.EnqueueResponse, error) {
	b, err := s.open(ctx, req.Context)
	if err != nil {
		return nil, err
	}
	defer b.close()
	b.start(req.Items)
	return b.answer()
}

// StreamingEnqueue answers requests in order, and ends at the first error.
func (s *service) StreamingEnqueue(stream wire.Stream) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	batches := make(chan *batch, maxUnanswered)
	stopped := make(chan error, 1)
	go func() {
		defer close(batches)
		stopped <- s.read(ctx, stream, batches)
	}()
	// The reader may be in Recv, which returns only after this method has.
	defer func() {
		go func() {
			for b := range batches {
				b.close()
			}
		}()
	}()
	for {
		select {
		case b, ok := <-batches:
			if !ok {
				return <-stopped
			}
			err := reply(stream, b)
			if status.Code(err) == codes.DeadlineExceeded && len(stopped) > 0 {
				// The peer that it waited for may be behind the request that stopped the reader.
				if later := <-stopped; later != nil && !errors.Is(err, later) {
					return wire.At("a later op failed ("+wire.Status(later).Message()+"), and then", err)
				}
			}
			if err != nil {
				return err
			}
		case <-s.lifetime.Done():
			return errStopping()
		}
	}
}

func reply(stream wire.Stream, b *batch) error {
	defer b.close()
	response, err := b.answer()
	if err != nil {
		return err
	}
	return stream.Send(response)
}

// read starts a stream's requests as they come.
func (s *service) read(ctx context.Context, stream wire.Stream, batches chan<- *batch) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		b, err := s.open(ctx, req.Context)
		if err != nil {
			return err
		}
		b.start(req.Items)
		err = b.err
		batches <- b
		if err != nil {
			return err
		}
	}
}

func (s *service) WaitQueueDone(ctx context.Context, req *wire.WaitQueueDoneRequest) (*wire.Empty, error) {
	b, err := s.open(ctx, req.Context)
	if err != nil {
		return nil, err
	}
	defer b.close()
	if len(req.Ops) > 0 {
		return nil, status.Error(codes.Unimplemented, "WaitQueueDone waits for all ops, not for those listed")
	}
	b.session.mu.Lock()
	tasks := slices.Collect(maps.Keys(b.session.unfinished))
	b.session.mu.Unlock()
	return new(wire.Empty), await(b.ctx, tasks...)
}

func (s *service) RunComponentFunction(
	ctx context.Context, req *wire.RunComponentFunctionRequest,
) (*wire.Result, error) {
	b, err := s.open(ctx, req.Context)
	if err != nil {
		return nil, err
	}
	defer b.close()
	if !req.Operation.GetIsFunction() || !req.Operation.IsComponent {
		return nil, status.Error(codes.Internal, "RunComponentFunction runs only component functions")
	}
	t, err := b.session.operation(req.Operation, b.account)
	if err != nil {
		return nil, err
	}
	if t.op != inline {
		if len(req.Outputs) != len(t.numbers) {
			return nil, status.Errorf(codes.Internal, "the function has %d outputs, but the request numbers %d",
				len(t.numbers), len(req.Outputs))
		}
		t.numbers = req.Outputs
	}
	b.session.admit(t, false) // the client orders components, and those of one function run side by side
	b.session.perform(b.ctx, t)
	return t.result, t.err
}
