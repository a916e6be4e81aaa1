package guard_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-sched/lockstep/internal/sys/guard"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

const unavailable = 77 // an exit code

// The test binary is also the child that enters the guard, and a client for the scripts that it runs there.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 4 && os.Args[1] == "enter":
		os.Exit(enter(os.Args[2], os.Args[3]))
	case len(os.Args) == 4 && os.Args[1] == "dial":
		_, err := net.DialTimeout(os.Args[2], os.Args[3], 5*time.Second)
		fmt.Println(err == nil)
	case len(os.Args) == 2 && os.Args[1] == "loop":
		server, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil {
			_, err = net.Dial("tcp", server.Addr().String())
		}
		fmt.Println(err == nil)
	case len(os.Args) == 3 && os.Args[1] == "unmount":
		fmt.Println(unix.Unmount(os.Args[2], unix.MNT_DETACH))
	default:
		os.Exit(m.Run())
	}
}

func enter(policy, script string) int {
	var p guard.Policy
	err := json.Unmarshal([]byte(policy), &p)
	if err == nil {
		err = guard.Enter(p)
	}
	if err != nil {
		fmt.Println(err)
		return unavailable
	}
	cmd := exec.Command("sh", "-euc", script)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
	if cmd.Run() != nil {
		return 1
	}
	return 0
}

// guarded runs a shell script in a directory, and returns the words that it prints. $SELF is the test binary.
func guarded(t *testing.T, p guard.Policy, dir, script string) string {
	t.Helper()
	p.Stage, p.Room, p.Expected = t.TempDir(), 8<<20, []string{dir}
	self, _ := os.Executable()
	policy, _ := json.Marshal(p)
	cmd := exec.Command(self, "enter", string(policy), script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "SELF="+self)
	cmd.SysProcAttr, _ = guard.Attributes(p)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() == unavailable {
		testenv.Missing(t, fmt.Sprintf("user namespaces with overlays, which this system refuses: %v %s", err, out))
	}
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// folder has a name that would break a mount's options.
func folder(t *testing.T, files ...string) string {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	dir = filepath.Join(dir, "my run,1:a")
	for _, name := range files {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte("real\n"), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	return dir
}

func contents(t *testing.T, dir string) string {
	cmd := exec.Command("sh", "-c", "grep -r '' . | LC_ALL=C sort")
	cmd.Dir = dir
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestWritesAreSeenAndNotKept(t *testing.T) {
	dir := folder(t, "model.pt", "log", "old/a", "moved")
	before := contents(t, dir)
	expect(t, "inside", guarded(t, guard.Policy{}, dir, `
		echo hollow > model.pt; echo more >> log; rm -r old; mkdir old; mv moved new; chmod 600 log
		cat model.pt log new; ls old; ls`), "hollow real more real log model.pt new old")
	expect(t, "outside", contents(t, dir), before)
}

func TestOnlyWhatIsAllowedIsWritten(t *testing.T) {
	dir := folder(t, "logs/a", "model.pt")
	guarded(t, guard.Policy{Writable: []string{filepath.Join(dir, "logs")}}, dir,
		"ln -s ../model.pt logs/link; for f in logs/b logs/link logs/../new; do echo hollow > $f; done; rm logs/link")
	expect(t, "outside", contents(t, dir), "./logs/a:real ./logs/b:hollow ./model.pt:real")
}

func TestSharedMemoryIsItsOwn(t *testing.T) {
	name := fmt.Sprint("/dev/shm/lockstep-guard-test-", os.Getpid())
	defer os.Remove(name)
	expect(t, "inside", guarded(t, guard.Policy{}, folder(t, "a"), "echo x > "+name+"; cat "+name), "x")
	if _, err := os.Stat(name); err == nil {
		t.Errorf("%s was really written", name)
	}
}

func TestRoomIsBounded(t *testing.T) {
	script := "head -c 9000000 /dev/zero > big 2> /dev/null || echo full"
	expect(t, "inside", guarded(t, guard.Policy{}, folder(t, "a"), script), "full")
}

func TestServersOfTheMachineAreOutOfReach(t *testing.T) {
	dir := folder(t, "a")
	t.Chdir(dir)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer tcp.Close()
	local, err := net.Listen("unix", "socket")
	if err != nil {
		t.Fatal(err)
	}
	defer local.Close()
	script := fmt.Sprintf(`"$SELF" dial tcp %s; "$SELF" dial unix socket; "$SELF" loop`, tcp.Addr())
	expect(t, "by default", guarded(t, guard.Policy{}, dir, script), "false false true")
	open := guard.Policy{Network: true, Writable: []string{dir}}
	expect(t, "if allowed", guarded(t, open, dir, script), "true true true")
}

func TestItCannotBeTakenDownOrSeeOthers(t *testing.T) {
	dir := folder(t, "open/a")
	script := fmt.Sprintf(`"$SELF" unmount open; kill -0 %d 2> /dev/null || echo unseen`, os.Getpid())
	expect(t, "inside", guarded(t, guard.Policy{Writable: []string{filepath.Join(dir, "open")}}, dir, script),
		"operation not permitted unseen")
}

func TestEnterRefusesWithoutNamespaces(t *testing.T) {
	if err := guard.Enter(guard.Policy{Stage: t.TempDir()}); err == nil {
		t.Fatal("the test's own process has entered a guard")
	}
}
