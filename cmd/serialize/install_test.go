//go:build linux && cgo

package main

import (
	"archive/zip"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

// TestInstall runs the README's command against a proxy on disk, which holds the
// files that git tracks. So it fails on a replace directive, and on a generated
// or embedded file that was never added.
func TestInstall(t *testing.T) {
	const (
		install = "go install github.com/lockstep-sched/lockstep/cmd/serialize@latest"
		module  = "github.com/lockstep-sched/lockstep"
		version = "v0.0.1"
	)
	if !testenv.Complete() {
		t.Skip("compiles every dependency afresh; set LOCKSTEP_REQUIRE_TOOLS=1")
	}
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		testenv.Missing(t, "a git checkout")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	run := func(dir, line string, env ...string) string {
		var stderr strings.Builder
		args := strings.Fields(line)
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v:\n%s%s", line, err, out, &stderr)
		}
		return strings.TrimSpace(string(out))
	}

	home := t.TempDir()
	versions := filepath.Join(home, "proxy", module, "@v")
	writeFile(t, filepath.Join(versions, "list"), version+"\n")
	writeFile(t, filepath.Join(versions, version+".info"), `{"Version": "`+version+`"}`)
	writeFile(t, filepath.Join(versions, version+".mod"), readFile(t, "go.mod"))
	tracked := strings.FieldsFunc(run(root, "git ls-files -z"), func(r rune) bool { return r == 0 })
	writeFile(t, filepath.Join(versions, version+".zip"), zipped(t, module+"@"+version, tracked))

	// The dependencies come from this machine's module cache, which must not
	// learn of the made-up version. -trimpath lets a later run reuse the build.
	run(root, "go mod download")
	run(home, install,
		"GOPROXY=file://"+home+"/proxy,file://"+run(root, "go env GOMODCACHE")+"/cache/download",
		"GOMODCACHE="+home+"/modules", "GOBIN="+home, "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=none",
		"GOFLAGS=-modcacherw -trimpath")

	for line, want := range map[string]string{
		"./serialize --version": version, "./serialize demo": "all results right",
	} {
		if out := run(home, line); !strings.Contains(out, want) {
			t.Errorf("%s: want %q in:\n%s", line, want, out)
		}
	}
}

func zipped(t *testing.T, folder string, paths []string) string {
	var out strings.Builder
	archive := zip.NewWriter(&out)
	for _, path := range paths {
		var w io.Writer
		data, err := os.ReadFile(filepath.Join(root, path))
		if err == nil {
			w, err = archive.Create(folder + "/" + path)
		}
		if err == nil {
			_, err = w.Write(data)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
