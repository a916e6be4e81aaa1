//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

// TestDocsCommands runs a page's blocks in order, in a copy of the repository.
//
// An sh block must succeed. In a console block each "$ " line must print the
// lines under it, where "..." stands for any text or, alone, for any lines. A
// python block that begins with "# NAME.py" is saved as that file. A comment on
// the line above a block may say:
//
//	<!-- needs A B -->    a program, a framework, or gpus, which the stand-ins play
//	<!-- serves -->       it runs until the page ends
//	<!-- run by FILE -->  that file holds the same commands, and runs them instead
func TestDocsCommands(t *testing.T) {
	checkout, err := filepath.Abs(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range manual(t) {
		t.Run(filepath.Base(p.path), func(t *testing.T) {
			t.Parallel()
			testenv.Tool(t, "bash")
			s := &shell{page: t, checkout: checkout, dir: t.TempDir(), port: freePort(t)}
			for i, b := range p.blocks {
				b.text = loopbackPort.ReplaceAllString(b.text, "127.0.0.1:"+s.port)
				switch b.language {
				case "sh", "console":
					t.Run(fmt.Sprint("block", i+1), func(t *testing.T) { s.run(t, b) })
				case "python":
					if m := scriptName.FindStringSubmatch(b.text); m != nil {
						writeFile(t, filepath.Join(s.dir, m[1]), b.text)
					}
				case "go", "json", "dot", "yaml", "text":
				default:
					t.Errorf("nothing runs a block in the language %q; mark it sh, console or text:\n%s",
						b.language, b.text)
				}
			}
		})
	}
}

var (
	loopbackPort = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	scriptName   = regexp.MustCompile(`^# (\w+\.py)\n`)
	prompt       = regexp.MustCompile(`(?m)^\$ `)
	verdict      = regexp.MustCompile(`(?m)^(serialize: )?(racy|deadlock|mismatch|wrong|hang|unknown): `)
)

// A shell runs the commands of one page.
type shell struct {
	page     *testing.T
	checkout string
	dir      string
	port     string // stands for the page's own, which another program may hold
	copied   bool
}

func (s *shell) run(t *testing.T, b block) {
	if file, ok := strings.CutPrefix(b.comment, "run by "); ok {
		for line := range strings.Lines(b.text) {
			line = strings.TrimSpace(line)
			if !strings.Contains(readFile(t, file), line) {
				t.Errorf("%s does not run %q", file, line)
			}
		}
		return
	}
	var env []string
	if needs, ok := strings.CutPrefix(b.comment, "needs "); ok {
		for need := range strings.FieldsSeq(needs) {
			env = append(env, s.provide(t, need)...)
		}
	} else if b.comment != "" && b.comment != "serves" {
		t.Fatalf("unknown comment %q", b.comment)
	}
	if !s.copied {
		s.copied = true
		copyRepository(t, s.dir)
	}
	switch {
	case b.comment == "serves":
		s.serve(t, b.text)
	case b.language == "sh":
		if out, err := s.bash(b.text, env).CombinedOutput(); err != nil {
			t.Errorf("%s%v:\n%s", b.text, err, out)
		}
	case !strings.HasPrefix(b.text, "$ "):
		t.Errorf("a console block must begin with a command:\n%s", b.text)
	default:
		for _, exchange := range prompt.Split(b.text, -1)[1:] {
			line, shown, _ := strings.Cut(exchange, "\n")
			cmd := s.bash(line, env)
			out, err := cmd.CombinedOutput()
			if code := exitCode(shown); cmd.ProcessState.ExitCode() != code || !shows(shown, string(out)) {
				t.Errorf("$ %s\n%s(error: %v)\nwant exit status %d, and:\n%s", line, out, err, code, shown)
			}
		}
	}
}

// provide returns the variables that meet a block's need, or skips the block.
func (s *shell) provide(t *testing.T, need string) []string {
	switch need {
	case "tensorflow", "torch", "jax":
		variable := "LOCKSTEP_" + strings.ToUpper(need) + "_PYTHON"
		if os.Getenv(variable) == "" {
			testenv.Missing(t, "a Python with "+need+" in "+variable)
		}
		return []string{
			"PATH=" + filepath.Dir(os.Getenv(variable)) + ":" + os.Getenv("PATH"),
			"PIP_NO_INDEX=1", "PIP_TARGET=" + filepath.Join(s.dir, "site"),
			"PYTHONPATH=" + filepath.Join(s.dir, "site"),
			"PET_MASTER_ADDR=127.0.0.1", "PET_MASTER_PORT=" + s.port, "GLOO_SOCKET_IFNAME=lo",
			"TF_CPP_MIN_LOG_LEVEL=3", "NO_GCE_CHECK=true", "JAX_PLATFORMS=cpu",
		}
	case "gpus":
		dir := t.TempDir()
		if err := standin.Build(dir); err != nil {
			t.Fatal(err)
		}
		return standin.Env(dir, 2)
	case "mpirun":
		testenv.Tool(t, need)
		return append([]string{"OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo"}, openMPI...)
	}
	testenv.Tool(t, need)
	return nil
}

func (s *shell) bash(script string, env []string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.page.Context(), 5*time.Minute)
	s.page.Cleanup(cancel)
	// go stays in the checkout, whose packages are already compiled.
	script = `go() { command go -C "$CHECKOUT" "$@"; }; ` + script
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = s.dir, slices.Concat(os.Environ(),
		[]string{"GORACE=atexit_sleep_ms=0", "CHECKOUT=" + s.checkout}, env)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, 5*time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// serve starts a server, and returns once it listens on the page's port.
func (s *shell) serve(t *testing.T, script string) {
	var out strings.Builder
	cmd := s.bash(script, nil)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var err error
	ended := make(chan struct{})
	go func() {
		err = cmd.Wait()
		close(ended)
	}()
	s.page.Cleanup(func() { <-ended })
	for {
		select {
		case <-ended:
			t.Fatalf("%sended (error: %v):\n%s", script, err, &out)
		case <-time.After(20 * time.Millisecond):
			if conn, err := net.Dial("tcp", "127.0.0.1:"+s.port); err == nil {
				_ = conn.Close()
				return
			}
		}
	}
}

func freePort(t *testing.T) string {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Close()
	return fmt.Sprint(probe.Addr().(*net.TCPAddr).Port)
}

// copyRepository leaves out hidden files and what was built.
func copyRepository(t *testing.T, dir string) {
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name[0] == '.' || slices.Contains([]string{"bin", "build", "dist"}, name):
		case entry.Type().IsRegular():
			writeFile(t, filepath.Join(dir, name), readFile(t, name))
		case entry.IsDir():
			if err := os.CopyFS(filepath.Join(dir, name), os.DirFS(filepath.Join(root, name))); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// exitCode is the one that goes with the verdict or outcome that a page shows.
func exitCode(shown string) int {
	switch verdict.FindString(shown) {
	case "":
		return 0
	case "unknown: ":
		return 3
	}
	return 1
}

// shows reports whether the lines shown on a page stand for an output.
func shows(shown, output string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(shown) {
		if line == "...\n" {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*"))
		}
	}
	return regexp.MustCompile("^" + pattern.String() + "$").MatchString(output)
}

func TestShows(t *testing.T) {
	for shown, want := range map[string]bool{
		"a 1\nb\nc\n": true, "a ...\n...\n": true, "...\nb\n...\nc\n": true,
		"": false, "a 1\nb\n": false, "b\nc\n": false, "a...c\n": false, "a .\nb\nc\n": false, "...\nc\nb\n": false,
	} {
		if shows(shown, "a 1\nb\nc\n") != want {
			t.Errorf("shows(%q) is %v", shown, !want)
		}
	}
}
