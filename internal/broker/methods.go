package broker

import (
	"context"
	"reflect"
	"runtime"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// The two services of forward.proto. Both are built from the generated descriptors, so a
// call that is in the .proto is served, and the compiler asks for its handler.
var (
	leaderMethods = describe(&forwardpb.Leader_ServiceDesc)
	nodeMethods   = describe(&forwardpb.Node_ServiceDesc)
)

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	MarshalVT() ([]byte, error)
	UnmarshalVTUnsafe([]byte) error
}

type pointerTo[T any] interface {
	*T
	message
}

type methodTable struct {
	byGoName, byWireName map[string]*method
}

// method is one RPC of forward.proto.
type method struct {
	options *forwardpb.Call
	handler grpc.MethodHandler
}

func describe(service *grpc.ServiceDesc) methodTable {
	table := methodTable{make(map[string]*method), make(map[string]*method)}
	declared := forwardpb.File_ferry_forward_v1_forward_proto.Services().ByName(protoreflect.FullName(service.ServiceName).Name()).Methods()
	for _, generated := range service.Methods {
		options := proto.GetExtension(declared.ByName(protoreflect.Name(generated.MethodName)).Options(), forwardpb.E_Call).(*forwardpb.Call)
		if options.GetName() == "" || table.byWireName[options.Name] != nil {
			panic("forward.proto: " + generated.MethodName + " needs a call option with a name of its own")
		}
		m := &method{options, generated.Handler}
		table.byGoName[generated.MethodName], table.byWireName[options.Name] = m, m
	}
	return table
}

// serve decodes a forwarded request, runs it on server, and encodes the response.
func (m *method) serve(ctx context.Context, server any, encoded []byte) ([]byte, error) {
	response, err := m.handler(server, ctx, func(request any) error {
		if err := request.(message).UnmarshalVTUnsafe(encoded); err != nil {
			return fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s does not parse: %v", m.options.Name, err)
		}
		return nil
	}, nil)
	if err != nil {
		return nil, err
	}
	return response.(message).MarshalVT()
}

// stub is the calling end of a method. Unlike gRPC's generated client, it passes a call that
// stays in this process to its handler with no copy and no encoding.
type stub[Server any, Request, Response message] struct {
	options     *forwardpb.Call
	run         func(Server, context.Context, Request) (Response, error)
	newResponse func() Response
}

// newStub takes a method expression of a generated server interface, and finds its RPC by its name.
func newStub[Server, Out any, Request message, Response pointerTo[Out]](
	table methodTable, run func(Server, context.Context, Request) (Response, error),
) stub[Server, Request, Response] {
	name := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
	m := table.byGoName[name[strings.LastIndexByte(name, '.')+1:]]
	if m == nil {
		panic(name + " is no RPC of forward.proto")
	}
	return stub[Server, Request, Response]{m.options, run, func() Response { return new(Out) }}
}
