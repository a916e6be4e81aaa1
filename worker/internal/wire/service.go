// Package wire holds the messages and methods of TensorFlow's eager protocol.
package wire

// To regenerate, put protoc on the PATH and run go generate. The plugin is built
// from the version of google.golang.org/protobuf that go.mod names.
//go:generate go build -o protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
//go:generate -command gen protoc --plugin=./protoc-gen-go -I ../../.. --go_out=../../.. --go_opt=paths=source_relative
//go:generate gen worker/internal/wire/graph.proto worker/internal/wire/service.proto
//go:generate rm protoc-gen-go

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// The prefixes of the methods' full names. The services are described by hand:
// generated ones would claim these names in the process's protobuf registry.
const (
	Eager  = "/tensorflow.eager.EagerService/"
	Worker = "/tensorflow.WorkerService/"
)

// A Stream is the server's end of StreamingEnqueue.
type Stream interface {
	Context() context.Context
	Recv() (*EnqueueRequest, error)
	Send(*EnqueueResponse) error
}

// A Service has the methods that an eager client calls.
type Service interface {
	CreateContext(context.Context, *CreateContextRequest) (*CreateContextResponse, error)
	UpdateContext(context.Context, *UpdateContextRequest) (*Devices, error)
	KeepAlive(context.Context, *KeepAliveRequest) (*KeepAliveResponse, error)
	CloseContext(context.Context, *CloseContextRequest) (*Empty, error)
	Enqueue(context.Context, *EnqueueRequest) (*EnqueueResponse, error)
	StreamingEnqueue(Stream) error
	WaitQueueDone(context.Context, *WaitQueueDoneRequest) (*Empty, error)
	RunComponentFunction(context.Context, *RunComponentFunctionRequest) (*Result, error)
	GetStatus(context.Context, *Empty) (*Devices, error)
	RecvTensor(context.Context, *RecvTensorRequest) (*RecvTensorResponse, error)
}

// Register makes a server, which must have no interceptors, serve s.
func Register(server *grpc.Server, s Service) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: Eager[1 : len(Eager)-1],
		Methods: []grpc.MethodDesc{
			unary("CreateContext", s.CreateContext), unary("UpdateContext", s.UpdateContext),
			unary("KeepAlive", s.KeepAlive), unary("CloseContext", s.CloseContext),
			unary("Enqueue", s.Enqueue), unary("WaitQueueDone", s.WaitQueueDone),
			unary("RunComponentFunction", s.RunComponentFunction),
		},
		Streams: []grpc.StreamDesc{{
			StreamName: "StreamingEnqueue", ClientStreams: true, ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error {
				return s.StreamingEnqueue(
					&grpc.GenericServerStream[EnqueueRequest, EnqueueResponse]{ServerStream: stream})
			},
		}},
	}, nil)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: Worker[1 : len(Worker)-1],
		Methods:     []grpc.MethodDesc{unary("GetStatus", s.GetStatus), unary("RecvTensor", s.RecvTensor)},
	}, nil)
}

func unary[In, Out any](name string, method func(context.Context, *In) (*Out, error)) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			in := new(In)
			if err := decode(in); err != nil {
				return nil, err
			}
			return method(ctx, in)
		},
	}
}

// Status returns err's status. A context's own errors get their usual codes.
func Status(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

// Cause returns why ctx ended, as a status error, or nil if it has not.
func Cause(ctx context.Context) error { return Status(context.Cause(ctx)).Err() }

// Fault returns the error by which a client hears of a cause, and of what to do about it.
func Fault(code codes.Code, c finding.Cause) error { return status.Error(code, report.Library.Line(c)) }

// At puts a place before err's message, and keeps its code.
func At(place string, err error) error {
	s := Status(err)
	return status.Error(s.Code(), place+": "+s.Message())
}
