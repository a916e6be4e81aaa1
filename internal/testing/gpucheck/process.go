//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// grace is how long a command that is out of time has between SIGTERM and SIGKILL.
const grace = time.Second

// An outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
	log            string // where both are kept, within the results
}

func (s *session) bin(name string) string { return filepath.Join(s.kit, "bin", name) }

// execute runs a command, with more variables, and appends its output to the check's log.
// It leaves no process of the command's group. Only a command that did not end is an error.
func (s *session) execute(ctx context.Context, env []string, command ...string) (outcome, error) {
	o := outcome{log: filepath.Join("logs", s.current+".log")}
	file, err := os.OpenFile(filepath.Join(s.out, o.log), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return o, err
	}
	defer file.Close()
	_, _ = fmt.Fprintln(file, "$", strings.Join(slices.Concat(s.env, env, command), " "))
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env = s.out, slices.Concat(os.Environ(), s.env, env)
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, file), io.MultiWriter(&stderr, file)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}, grace
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return o, errors.Join(context.Cause(ctx), err)
	}
	// A process that is stuck in the GPU's driver may outlive even SIGKILL.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ended:
	case <-ctx.Done():
		select {
		case <-ended:
		case <-time.After(grace):
		}
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // most often none is left
	if ctx.Err() != nil {
		return o, fmt.Errorf("%w (%s)", context.Cause(ctx), o.log)
	}
	o.code, o.stdout, o.stderr = cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()
	_, _ = fmt.Fprintf(file, "[%v]\n\n", cmd.ProcessState)
	return o, nil
}

// succeed is execute for a command that must exit 0.
func (s *session) succeed(ctx context.Context, env []string, command ...string) (outcome, error) {
	o, err := s.execute(ctx, env, command...)
	if err == nil && o.code != 0 {
		err = o.failure()
	}
	return o, err
}

// failure describes an outcome that was not expected.
func (o outcome) failure() error {
	last := lastLine(o.stderr)
	if last == "" {
		last = lastLine(o.stdout)
	}
	return fmt.Errorf("exit code %d: %.160s (%s)", o.code, last, o.log)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// decode reads the lines of standard output that hold JSON, among what NCCL prints there.
func (o outcome) decode(into any) error {
	found := false
	for line := range strings.Lines(o.stdout) {
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), into) == nil {
			found = true
		}
	}
	if !found {
		return fmt.Errorf("no result, and %w", o.failure())
	}
	return nil
}
