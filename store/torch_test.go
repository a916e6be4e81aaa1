package store_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/store"
)

func torch(t *testing.T, args ...string) *exec.Cmd {
	t.Parallel()
	return tool(t, "a Python with PyTorch in $LOCKSTEP_TORCH_PYTHON", os.Getenv("LOCKSTEP_TORCH_PYTHON"),
		append([]string{"testdata/peer.py"}, args...)...)
}

func TestTorchServer(t *testing.T) {
	cmd := torch(t, "serve")
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	ok(t, cmd.Start())
	var addr string
	must(fmt.Fscanln(out, &addr))
	conformClient(t, addr)
}

func TestTorchSharesFile(t *testing.T) {
	ctx, path := within(t, 2*time.Minute), filepath.Join(t.TempDir(), "store")
	cmd := torch(t, "share", path)
	s := must(store.OpenFile(ctx, path, 2))
	ok(t, s.Set(ctx, "deleted by go", nil))
	must(s.Delete(ctx, "deleted by go"))
	ok(t, s.Set(ctx, "from go", []byte{0, 255}))
	ok(t, cmd.Start())
	equal(t, string(must(s.Get(ctx, "from python"))), "hello")
	equal(t, must(s.Check(ctx, "from go")), false)
	for range 2000 {
		must(s.Add(ctx, "count", 1))
	}
	ok(t, cmd.Wait())
	equal(t, string(must(s.Get(ctx, "count"))), "4000")
	ok(t, s.Close())
	_, err := os.Stat(path)
	equal(t, os.IsNotExist(err), true)
}
