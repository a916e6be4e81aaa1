package format

import (
	"strings"
	"testing"
)

func TestNamedLikeCollective(t *testing.T) {
	for want, ops := range map[bool]string{
		true: `allreduse ncclAllReduce ncclSend c10d.allreduce_ all_gather_into_tensor reduce_scatter_tensor
			all_to_all_single all-reduce-start collective-permute psum lax.pmean psum_scatter ppermute bcast MPI_Send
			dist.broadcast batch_isend_irecv allreduce_and_wait all_gather_nowait BytepsPushPull XlaSend Barrier
			receive sned Reduce Broadcast broadcast_ global_barrier monitored_barrier send_forward recv_backward
			SendTensor broadcast_object_list broadcast_to_all p2p rccl_op SyncBatchNorm NCCLsend fusedallreduce`,
		false: `MatMul gather ReduceSum BroadcastTo broadcast_in_dim cumsum logsumexp upsample compile cdist
			pdist_forward wait_allreduce all-reduce-done c10d.wait_tensor end seed relu SmallReduce
			CallReduceFn SyncClock SubCast Bend Carrier broadcast_add optimization_barrier dist.cdf Sender`,
	} {
		for op := range strings.FieldsSeq(ops) {
			if NamedLikeCollective(op) != want {
				t.Errorf("%s: want %v", op, want)
			}
		}
	}
}
