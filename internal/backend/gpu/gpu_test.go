//go:build cgo && linux

package gpu_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/backendtest"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
)

func TestConformance(t *testing.T) {
	for _, c := range []struct {
		version, env string
		whole        bool // or only the cases that abort, which are the ones that differ
	}{
		{"23000", "LOCKSTEP_STANDIN_NO_LAUNCH_THREADS=1", true},
		{"22105", "LOCKSTEP_STANDIN_NO_LAUNCH_THREADS=1", false},
		// These are non-blocking, for which the rules change at 2.22, 2.26 and 2.28.3.
		{"21903", "", true},
		{"22501", "NCCL_COMM_BLOCKING=0", false},
		{"23000", "NCCL_COMM_SPLIT_SHARE_RESOURCES=0", false},
	} {
		t.Run(c.version+" "+c.env, func(t *testing.T) {
			standin.Use(t, 3)
			setenv(t, "LOCKSTEP_STANDIN_NCCL_VERSION="+c.version+" "+c.env)
			s := backendtest.Subject{Open: gpu.Open, World: 3, Hardware: !c.whole}
			s.RunHangs(t)
			if c.whole {
				t.Setenv("LOCKSTEP_STANDIN_CONCURRENT", "1")
				s.Run(t)
			}
		})
	}
}

func setenv(t testing.TB, pairs string) {
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// files is an Exchange with a file for each key, under a common prefix.
type files string

func (f files) path(key string) string { return string(f) + strings.ReplaceAll(key, "/", "-") }

func (f files) Set(_ context.Context, key string, value []byte) error {
	return errors.Join(os.WriteFile(f.path(key)+".new", value, 0o600), os.Rename(f.path(key)+".new", f.path(key)))
}

func (f files) Get(ctx context.Context, key string) (value []byte, err error) {
	err = poll.Until(ctx, func() (bool, error) {
		value, err = os.ReadFile(f.path(key))
		return err == nil, nil
	})
	return value, err
}

func TestPlace(t *testing.T) {
	for _, c := range []struct {
		gpus   int
		env    string
		config backend.Config
		want   []int
		refuse string
	}{
		{gpus: 4, config: backend.Config{World: 8, Local: []int{6, 7}, FirstGPU: 2}, want: []int{2, 3}},
		{gpus: 0, config: backend.Config{World: 1}, refuse: "no GPU"},
		{gpus: 2, config: backend.Config{World: 3}, refuse: "3 ranks need a GPU each, and CUDA sees 2"},
		{gpus: 2, env: "NCCL_MULTI_RANK_GPU_ENABLE=1", config: backend.Config{World: 3}, want: []int{0, 1, 0}},
		{
			gpus: 1, env: "NCCL_MULTI_RANK_GPU_ENABLE=1 LOCKSTEP_STANDIN_NCCL_VERSION=22903",
			config: backend.Config{World: 2}, refuse: "2.30",
		},
		{gpus: 1, env: "NCCL_HOSTID=a", config: backend.Config{World: 2}, refuse: "a GPU each"},
		{
			gpus: 4, env: "CUDA_VISIBLE_DEVICES=3", config: backend.Config{World: 4, Local: []int{3}, FirstGPU: 3},
			want: []int{0},
		},
		{gpus: 2, env: "LOCKSTEP_NCCL_LIBRARY=/no/such.so", config: backend.Config{World: 2}, refuse: "/no/such.so"},
	} {
		t.Run(c.env+c.refuse, func(t *testing.T) {
			standin.Use(t, c.gpus)
			setenv(t, c.env)
			got, err := gpu.Place(c.config)
			if !slices.Equal(got, c.want) || c.refuse != "" &&
				(!errors.Is(err, backend.ErrUnavailable) || !strings.Contains(err.Error(), c.refuse)) {
				t.Errorf("got %v, %v; want %v, %q", got, err, c.want, c.refuse)
			}
		})
	}
}

func TestPeerThatNeverStarts(t *testing.T) {
	standin.Use(t, 2)
	for rank, want := range []string{"joining group [0 1]", "waiting for rank 0"} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := gpu.Open(ctx, backend.Config{
			World: 2, Local: []int{rank}, Groups: [][]int{{0, 1}}, Exchange: files(t.TempDir() + "/"),
		})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), want) {
			t.Errorf("rank %d got %v, want a timeout %s", rank, err, want)
		}
	}
}

func TestACallThatBlocksIsLeftBehind(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("NCCL_COMM_BLOCKING", "1")
	defer func(was time.Duration) { *gpu.StuckAfter = was }(*gpu.StuckAfter)
	*gpu.StuckAfter = 10 * time.Millisecond
	exchange := files(t.TempDir() + "/")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := gpu.Open(ctx, backend.Config{World: 2, Local: []int{0}, Groups: [][]int{{0, 1}}, Exchange: exchange})
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "NCCL did not let go") {
		t.Errorf("got %v, want the cancellation, and word of the call that is stuck", err)
	}
	// The peer's coming ends that call.
	job, err := gpu.Open(t.Context(), backend.Config{
		World: 2, Local: []int{1}, FirstGPU: 1, Groups: [][]int{{0, 1}}, Exchange: exchange,
	})
	if err != nil {
		t.Fatal(err)
	}
	*gpu.StuckAfter = time.Minute
	job.Close()
}

func TestLostPeerFailsTheJob(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_REMOTE_ERRORS", "1")
	exchange := files(t.TempDir() + "/")
	open := func(rank int) (backend.Job, error) {
		return gpu.Open(t.Context(), backend.Config{
			World: 2, Local: []int{rank}, FirstGPU: rank, Groups: [][]int{{0, 1}}, Exchange: exchange,
		})
	}
	var peer sync.WaitGroup
	defer peer.Wait()
	opened := make(chan struct{})
	peer.Go(func() {
		if job, err := open(1); err == nil {
			<-opened
			job.Abort(errors.New("gone"))
			job.Close()
		}
	})
	job, err := open(0)
	close(opened)
	if err != nil {
		t.Fatal(err)
	}
	defer job.Close()
	ticket, _ := job.Lane(0, 0).Issue([]backend.Op{{Kind: backend.Barrier}})
	if err := job.Lane(0, 0).Wait(t.Context(), ticket); err == nil ||
		!strings.Contains(err.Error(), "ncclRemoteError") {
		t.Errorf("got %v, want NCCL's remote error", err)
	}
}
