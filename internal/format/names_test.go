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
			receive sned`,
		false: `MatMul gather ReduceSum BroadcastTo broadcast_in_dim cumsum logsumexp upsample compile cdist
			pdist_forward wait_allreduce all-reduce-done c10d.wait_tensor end seed relu Reduce`,
	} {
		for op := range strings.FieldsSeq(ops) {
			if NamedLikeCollective(op) != want {
				t.Errorf("%s: want %v", op, want)
			}
		}
	}
}
