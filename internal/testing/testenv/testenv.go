// Package testenv decides what becomes of a test that needs more than Go.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Complete reports whether every tool should be there, as it is in CI.
func Complete() bool { return os.Getenv("LOCKSTEP_REQUIRE_TOOLS") == "1" }

// Missing skips a test for want of something, or fails it if that should be there.
func Missing(t testing.TB, what string) {
	t.Helper()
	if Complete() {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Tool returns the path of a program, without which the test ends as in Missing.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}
