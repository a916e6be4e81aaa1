package tf

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

const listStatefulOps = `
import tensorflow as tf
from tensorflow.python.framework import op_def_registry
for op in filter(None, map(op_def_registry.get, dir(tf.raw_ops))):
    if op.is_stateful or any(arg.is_ref for arg in op.input_arg):
        print(op.name)
`

// changesNothing matches the ops that TensorFlow calls stateful, though they leave
// nothing behind that a later step could see.
var changesNothing = regexp.MustCompile(strings.Join([]string{
	// They make a resource, or hand one on.
	`Dataset|Handle|^Anonymous|^Dummy|^Ref|Table(OfTensors)?(V2)?$|Queue(V2)?$|Reader(V2)?$|Accumulator$|^Variable`,
	`^(OneShot|MultiDevice)?Iterator(V2)?$|^(Barrier|MutexV2|SummaryWriter)$`,
	// They read.
	`^Read(Variable|erNum|erSerialize)|^ResourceGather|Restore(V2|Slice)?$|^LoadAndRemap|^LookupTable(Find|Export)`,
	`Size(V2)?$|Peek$|IsClosed|Initialized|NumAccumulated|^Iterator(GetDevice|GetModel)|^SerializeIterator|^Get`,
	`^BoostedTrees.*(Predict|Get|Serialize|Debug)|^ExperimentalIteratorGetDevice`,
	// They draw, check or print.
	`Random|Normal$|^Multinomial|Sample|^CudnnRNN|^NonDeterministic|^Timestamp|^Assert|^CheckNumerics|^Print|^Debug`,
	`StatsAggregator|^(GuaranteeConst|Empty|DeepCopy|DeviceIndex|DisableCopyOnRead|SyncDevice|ConsumeMutexLock)$`,
	// What they hold ends with the step.
	`^TensorArray|^Stack|TemporaryVariable`,
	// They call, or communicate.
	`^(If|Case|While|RemoteCall|StatefulPartitionedCall|Send|Recv|AllToAll|CrossReplicaSum)$|^Collective|^Nccl`,
	// They serve a TPU, or set up the process.
	`TPU|^Xla|^ComputeDedup|^ConvertTo|^GlobalIterId|^Store|^UpdateTaskId|^SortList|^WorkerHeartbeat|^FileSystem`,
}, "|"))

func TestEveryStatefulOpIsAccountedFor(t *testing.T) {
	python := cmp.Or(os.Getenv("LOCKSTEP_TENSORFLOW_PYTHON"), "python3")
	out, err := exec.CommandContext(t.Context(), python, "-c", listStatefulOps).Output()
	if err != nil {
		testenv.Missing(t, "TensorFlow")
	}
	names := strings.Fields(string(out))
	for _, name := range names {
		if !statefulName().MatchString(name) && !changesNothing.MatchString(name) {
			t.Errorf("does %s change state?", name)
		}
	}
	if len(names) < 300 {
		t.Errorf("TensorFlow listed only %d ops", len(names))
	}
}

func TestOpsThatOnlySoundStateful(t *testing.T) {
	const pure = "ScatterNd TensorScatterUpdate ScatterNdNonAliasingAdd ReadVariableOp StageSize"
	for _, name := range strings.Fields(pure) {
		if classify(name, nil).effect {
			t.Errorf("%s is taken to change state", name)
		}
	}
}
