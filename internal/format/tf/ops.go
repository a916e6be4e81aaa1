package tf

import (
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// An opType is what is known of one of TensorFlow's ops.
type opType struct {
	name    string
	role    role
	kind    graph.Kind // of a collective
	family  family     // of a collective
	shape   shapeRule
	dtype   string // the attribute that gives the first output's type, if any
	effect  bool   // it changes state
	feed    bool   // it fails unless it is fed
	assigns bool   // it may be a variable's initializer
	hazard  graph.Hazard
}

// A role says what an op does to the order in which nodes run.
type role uint8

const (
	computeRole role = iota
	argumentRole
	collectiveRole
	suspectRole // unknown, and named like a collective
	rankRole    // its value differs between ranks
	feedRole    // feeding it cuts it off from its inputs
	forwardRole // each output is one input

	callRole
	ifRole
	caseRole
	whileRole

	// TensorFlow 1's control flow.
	switchRole
	mergeRole
	enterRole
	exitRole
	nextRole
	loopCondRole
	triggerRole
)

// A family is the collectives that name their groups and instances alike.
type family uint8

const (
	customFamily family = iota
	v1Family
	v2Family
	v3Family
	ncclFamily
	blocksparseFamily
	horovodFamily
)

const (
	argumentOp = "_Arg"
	boolResult = "bool" // in place of an attribute's name
)

var knownOps = func() map[string]*opType {
	ops := map[string]*opType{}
	add := func(t opType, names string) {
		for _, t.name = range strings.Fields(names) {
			ops[t.name] = new(t)
		}
	}
	collective := func(f family, kind graph.Kind, names string) {
		t := opType{role: collectiveRole, family: f, kind: kind, dtype: "T"}
		if kind == graph.AllReduce || kind == graph.Broadcast || kind == graph.Reduce {
			t.shape = sameShape
		}
		add(t, names)
	}
	collective(v1Family, graph.AllReduce, "CollectiveReduce")
	collective(v1Family, graph.AllGather, "CollectiveGather")
	collective(v1Family, graph.Broadcast, "CollectiveBcastSend CollectiveBcastRecv")
	collective(v2Family, graph.AllReduce, "CollectiveReduceV2")
	collective(v2Family, graph.AllGather, "CollectiveGatherV2")
	collective(v2Family, graph.Broadcast, "CollectiveBcastSendV2 CollectiveBcastRecvV2")
	collective(v2Family, graph.AllToAll, "CollectiveAllToAllV2")
	collective(v2Family, graph.ReduceScatter, "CollectiveReduceScatterV2")
	collective(v3Family, graph.AllReduce, "CollectiveReduceV3")
	collective(v3Family, graph.AllToAll, "CollectiveAllToAllV3")
	collective(ncclFamily, graph.AllReduce, "NcclAllReduce")
	collective(ncclFamily, graph.Reduce, "NcclReduce")
	collective(ncclFamily, graph.Broadcast, "NcclBroadcast")
	collective(blocksparseFamily, graph.AllReduce, "AllreduceNccl")
	collective(blocksparseFamily, graph.ReduceScatter, "ReduceScatterNccl")
	collective(blocksparseFamily, graph.AllGather, "AllGatherNccl")
	collective(horovodFamily, graph.AllReduce, "HorovodAllreduce HorovodGroupedAllreduce")
	collective(horovodFamily, graph.AllGather, "HorovodAllgather HorovodGroupedAllgather")
	collective(horovodFamily, graph.ReduceScatter, "HorovodReducescatter HorovodGroupedReducescatter")
	collective(horovodFamily, graph.Broadcast,
		"HorovodBroadcast HorovodBroadcastInplace HorovodBroadcastInplaceResource")
	collective(horovodFamily, graph.AllToAll, "HorovodAlltoall")
	collective(horovodFamily, graph.Barrier, "HorovodJoin")
	ops["CollectiveBcastRecv"].shape, ops["CollectiveBcastRecvV2"].shape = attrShape, lastOperandShape
	ops["HorovodBroadcastInplaceResource"].shape = unknownShape

	add(opType{role: argumentRole}, argumentOp)
	add(opType{role: rankRole}, "HorovodRank HorovodLocalRank HorovodProcessSetIncluded XlaReplicaId")
	add(opType{role: callRole}, "PartitionedCall StatefulPartitionedCall")
	add(opType{role: ifRole}, "If StatelessIf")
	add(opType{role: caseRole}, "Case StatelessCase")
	add(opType{role: whileRole}, "While StatelessWhile")
	add(opType{role: switchRole, shape: sameValue, dtype: "T"}, "Switch RefSwitch _SwitchN")
	add(opType{role: mergeRole, dtype: "T"}, "Merge RefMerge")
	add(opType{role: enterRole, shape: sameValue, dtype: "T"}, "Enter RefEnter")
	add(opType{role: exitRole, shape: sameShape, dtype: "T"}, "Exit RefExit")
	add(opType{role: nextRole, shape: sameShape, dtype: "T"}, "NextIteration RefNextIteration")
	add(opType{role: loopCondRole, shape: sameShape, dtype: boolResult}, "LoopCond")
	add(opType{role: triggerRole}, "ControlTrigger")

	add(opType{}, `NoOp VarHandleOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp HorovodSize
		HorovodLocalSize CollectiveInitializeCommunicator CollectiveAssignGroupV2`)
	add(opType{shape: sameValue, dtype: "T"}, "Identity RefIdentity StopGradient PreventGradient Snapshot EnsureShape")
	add(opType{shape: constShape, dtype: "dtype"}, "Const HostConst")
	add(opType{shape: attrShape, dtype: "dtype"}, "VariableV2")
	add(opType{role: feedRole, shape: attrShape, dtype: "dtype"}, "Placeholder PlaceholderV2 PlaceholderWithDefault")
	add(opType{role: forwardRole}, "IdentityN")
	add(opType{shape: variableShape, dtype: "dtype"}, "ReadVariableOp")
	add(opType{shape: lastOperandShape, dtype: "T"}, "Reshape BroadcastTo")
	add(opType{shape: sameShape, dtype: "DstT"}, "Cast")
	add(opType{shape: sameShape, dtype: boolResult}, "IsFinite IsInf IsNan LogicalNot")
	add(opType{shape: sameShape, dtype: "T"}, `Abs AddN ApplyAdam ApplyGradientDescent ApplyMomentum AssignAdd
		AssignSub BiasAdd Ceil CheckNumerics ClipByValue Cos Elu EluGrad Erf Erfc Exp Expm1 Floor LeakyRelu
		LeakyReluGrad Log Log1p LogSoftmax Neg OnesLike Reciprocal Relu Relu6 Relu6Grad ReluGrad Round Rsqrt
		RsqrtGrad Selu Sigmoid SigmoidGrad Sign Sin Softmax Softplus Sqrt SqrtGrad Square Tanh TanhGrad ZerosLike`)
	add(opType{shape: broadcastShape, dtype: "T"}, `Add AddV2 Div DivNoNan FloorDiv FloorMod Maximum Minimum Mul
		MulNoNan Pow RealDiv SquaredDifference Sub`)
	add(opType{shape: broadcastShape, dtype: boolResult},
		"Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr NotEqual")
	add(opType{dtype: "out_type"}, "Shape Size")
	add(opType{dtype: "T"}, `Assign AvgPool BatchMatMul BatchMatMulV2 BiasAddGrad Concat ConcatV2 Conv2D
		Conv2DBackpropFilter Conv2DBackpropInput Einsum ExpandDims Fill MatMul Max MaxPool Mean Min Pack Pad Prod
		Select SelectV2 Slice Squeeze StridedSlice Sum Tile Transpose`)
	ops["Placeholder"].feed, ops["PlaceholderV2"].feed = true, true
	ops["Assign"].assigns, ops["AssignVariableOp"].assigns = true, true
	add(opType{}, "Assert ResourceGather")
	for _, name := range []string{"Assert", "ReadVariableOp", "ResourceGather", "VariableV2"} {
		ops[name].hazard = graph.MayFail
	}
	return ops
}()

// statefulName matches the ops that change what outlives a step, since a file does
// not say which do. A test holds it to TensorFlow's own list of stateful ops. The
// hidden seed of a random op does not count, since any draw is as good as another.
var statefulName = text.Pattern(`^(Resource)?(Sparse)?(Apply|Assign|CountUpTo|StridedSliceAssign|` +
	`Scatter(Nd)?(Add|Div|Max|Min|Mul|Sub|Update)|Accumulator(Apply|Set|Take))|` +
	`^(Eager)?PyFunc|^(MultiDevice)?Iterator(GetNext|Init)|^(Make|Deserialize)Iterator|^RecordInput|^Reader(Re[as])|` +
	`^LookupTable(Insert|Remove|Import)|^InitializeTable|^Queue(Enqueue|Dequeue|Close)|^(In|Out)feed(En|De)queue|` +
	`^(Ordered)?(Map)?(Stage|Unstage|UnstageNoKey|Clear)$|^StageClear|^Barrier(Insert|Take|Close)|^MutexLock|` +
	`^Rng(Skip|Read)|^Stateful(Uniform|StandardNormal|TruncatedNormal|Random)|^(Delete|DestroyResource)|` +
	`^(Distributed)?Save|^MergeV2Checkpoints|^Write|^(Create|Flush|Close)Summary|^ImportEvent|^RpcCall|` +
	`^(NegTrain|Skipgram|SdcaShrinkL1)|^HorovodBroadcastInplace|TensorsMap$|` +
	`^BoostedTrees.*(Create|Center|Update|Flush|Add|Deserialize)`)

func classify(name string, custom map[string]graph.Kind) *opType {
	kind, listed := custom[name]
	switch known := knownOps[name]; {
	case listed && kind == graph.Compute:
		return &opType{name: name}
	case listed && (known == nil || known.kind != kind):
		return &opType{name: name, role: collectiveRole, kind: kind, dtype: "T"}
	case known != nil:
		t := *known
		t.effect = statefulName().MatchString(name) // only now, since matching them all slows every start
		return &t
	case format.NamedByLibrary(name):
		return &opType{name: name, role: suspectRole}
	}
	return &opType{name: name, effect: statefulName().MatchString(name)}
}

// mayHoldFunctions is false for the ops that are known to have no such attribute.
func (t *opType) mayHoldFunctions() bool {
	return t.dtype == "" && t.name != "NoOp" && t.role != forwardRole
}
