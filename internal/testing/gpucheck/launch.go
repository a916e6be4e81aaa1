//go:build linux

package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// lastWords is how long the other ranks have to report, and to write their dumps, once one has failed.
const lastWords = 15 * time.Second

// ranks returns a command that runs another in a process for each rank. If logs is
// not empty, each rank's output also goes to a file in that folder.
func (s *session) ranks(n int, logs string, command ...string) []string {
	launcher := []string{s.bin("gpucheck"), "launch", "-ranks", strconv.Itoa(n), "-gpus", strconv.Itoa(s.gpus)}
	return append(append(launcher, "-logs="+logs, "--"), command...)
}

// launch stands in for torchrun, which may not be there, and which cannot have two
// ranks share a GPU. It returns the exit code of the first rank that fails.
func launch(args []string) int {
	runtime.LockOSThread() // the ranks are killed when the thread that started them ends
	flags := flag.NewFlagSet("launch", flag.ExitOnError)
	ranks, gpus, logs := flags.Int("ranks", 2, ""), flags.Int("gpus", 1, ""), flags.String("logs", "", "")
	_ = flags.Parse(args) // it exits on an error
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	port := probe.Addr().(*net.TCPAddr).Port
	_ = probe.Close()

	codes := make(chan int)
	for rank := range *ranks {
		cmd := exec.Command(flags.Arg(0), flags.Args()[1:]...)
		cmd.Env = append(os.Environ(), rankEnv(rank, *ranks, max(*gpus, 1), port)...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if *logs != "" {
			file, err := os.Create(filepath.Join(*logs, fmt.Sprintf("rank%d.log", rank)))
			if err != nil {
				log.Fatal(err)
			}
			cmd.Stdout, cmd.Stderr = io.MultiWriter(os.Stdout, file), io.MultiWriter(os.Stderr, file)
		}
		if err := cmd.Start(); err != nil {
			log.Fatal(err)
		}
		go func() {
			_ = cmd.Wait() // the state says it all
			codes <- cmd.ProcessState.ExitCode()
		}()
	}
	first, late := 0, (<-chan time.Time)(nil)
	for range *ranks {
		select {
		case code := <-codes:
			if first == 0 && code != 0 {
				first, late = code, time.After(lastWords)
			}
		case <-late:
			log.Print("killing the ranks that outlived one that failed")
			return 255
		}
	}
	return first & 255
}

func rankEnv(rank, ranks, gpus, port int) []string {
	env := []string{
		fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", ranks), fmt.Sprint("LOCAL_RANK=", rank%gpus),
		"MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port),
	}
	if ranks > gpus { // NCCL lets ranks share a GPU if it takes them for different machines
		env = append(env, fmt.Sprint("NCCL_HOSTID=host", rank),
			"NCCL_NET=Socket", "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1", "NCCL_NVLS_ENABLE=0")
	}
	return env
}
