package joblog_test

import "testing"

func srun(host, report string) string { return "srun: error: " + host + ": " + report + "\n" }

func TestTasksThatEnd(t *testing.T) {
	const (
		oomKill = "slurmstepd: error: Detected 1 oom_kill event in StepId=48211.0. Some of the step tasks have been " +
			"OOM Killed.\n"
		cancelled = "slurmstepd: error: *** STEP 48211.0 ON node0 CANCELLED AT 2025-03-11T14:00:00 " +
			"DUE TO TIME LIMIT ***\n"
		torchrun = "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default\n"
		machine  = "unknown error-raised []"
		bad      = "ValueError: bad sample"
	)
	killed := srun("node1", "task 3: Killed")
	var hosts string
	for _, rank := range []int{0, 1, 8, 9} {
		hosts += initLine(rank, "0xa", rank, 16, "0xaaaa")
	}
	scenes := map[string]scene{
		"several at once": {log: srun("node1", "tasks 2-3: Killed") + waiting(0, 1), want: failed + "[2 3]"},
		"with labels": {
			log: killed + prefixed("1: ", waiting(1)), want: failed + "[3]", avoids: words("tasks are the ranks"),
		},
		"as many tasks as ranks": {
			log: killed + waiting(0, 7) + srun("node3", "task 7: Aborted (core dumped)"), want: failed + "[3]",
		},
		"in srun's own file": {
			log: waiting(0, 1, 2), others: map[string]string{"slurm.err": killed}, want: failed + "[3]",
		},
		"the kernel's kill, and then srun's word": {
			log:  oomKill + srun("node1", "task 3: Out Of Memory") + waiting(0, 1, 2),
			want: failed + "[3]", mentions: words("Out Of Memory"),
		},
		"the kernel's kill, and then a kill": {log: oomKill + killed + waiting(0, 1, 2), want: failed + "[3]"},
		"the kernel's kill alone": {
			log:  "slurmstepd-node1: error: Detected 1 oom-kill event(s) in StepId=48211.0 cgroup.\n" + waiting(0, 1),
			want: machine, mentions: words("on node1 failed first", "oom-kill event(s) in StepId=48211.0"),
		},
		"a kill that is reported at the end": {
			log: waiting(0, 1, 2) + srun("node0", "task 0: Aborted") + oomKill +
				srun("node0", "task 1: Out Of Memory"),
			want: unexplained, mentions: words("may bear on this", "Out Of Memory"), avoids: words("came after"),
		},
		"its own error says more": {
			log:  raised(3, bad) + srun("node1", "task 3: Exited with exit code 1") + waiting(0, 1, 2),
			want: failed + "[3]", mentions: words(bad),
		},
		"a peer notices first": {
			log:  raised(0, "RuntimeError: Connection closed by peer") + srun("node0", "task 1: Killed"),
			want: failed + "[1]",
		},
		"a machine fails": {
			log: hosts + "srun: error: Node failure on node1\n" + waiting(0, 1), want: failed + "[8 9]",
		},

		"a machine, since its number is a waiting rank's": {
			log: srun("node1", "task 1: Killed") + waiting(0, 1, 2, 3), want: machine, mentions: words("on node1"),
		},
		"a machine, since more ranks are silent": {log: srun("node0", "task 0: Killed") + waiting(2, 3), want: machine},
		"a machine, by torchrun's banner":        {log: torchrun + killed + waiting(0, 1, 2), want: machine},
		"a machine, by DeepSpeed's launcher": {
			log:  "[2025-03-11 14:00:00,090] [INFO] [launch.py:164:main] nnodes=4\n" + killed + waiting(0, 1, 2),
			want: machine,
		},
		"a machine, by torchrun's report": {
			log: killed + waiting(0, 1, 2) + agentFailed("14:23:00", -6, 0), want: machine,
		},
		"a machine, by its labels": {log: killed + prefixed("0: ", waiting(0, 1, 2)), want: machine},
		"a machine whose ranks NCCL logged": {
			log: torchrun + hosts + srun("node1", "task 1: Killed") + waiting(0, 1), want: failed + "[8 9]",
		},
		"a machine whose torchrun names the rank": {
			log:  hosts + rootCause(9, -9) + oomKill + srun("node1", "task 1: Out Of Memory") + waiting(0, 1),
			want: failed + "[9]", mentions: words("Out Of Memory"),
		},

		"after the timeouts": {log: waiting(0, 1, 2) + killed, want: unexplained},
		"after another task's end": {
			log:    waiting(0, 1, 2),
			others: map[string]string{"slurm.err": srun("node0", "task 0: Aborted") + killed}, want: unexplained,
		},
		"after the first to be killed": {
			log: srun("node0", "task 1: Killed") + "srun: Terminating StepId=48211.0\n" +
				srun("node1", "tasks 2-3: Killed"),
			want: "unknown error-raised [1]",
		},
		"after another rank's error": {
			log: raised(2, bad) + killed + waiting(0, 1) + srun("node0", "tasks 0-1: Aborted"), want: failed + "[2]",
		},
		"at the time limit": {log: cancelled + killed + waiting(0, 1, 2), want: unexplained},
		"ended by srun":     {log: srun("node1", "task 3: Terminated") + waiting(0, 1, 2), want: unexplained},
		"an earlier step's failure": {
			log: srun("node0", "task 0: Exited with exit code 1") + waiting(0, 1), want: unexplained,
		},

		"mpirun": {
			log: "mpirun noticed that process rank 3 with PID 0 on node n1 exited on signal 9 (Killed).\n" +
				waiting(0),
			want: failed + "[3]",
		},
		"Open MPI 5": {
			log: "prterun noticed that process rank 3 with PID 77 on node n1 exited on\nsignal 9 (Killed).\n" +
				waiting(0),
			want: failed + "[3]", mentions: words("signal 9 (Killed)"),
		},
		"mpirun starts torchrun": {
			log: torchrun + "mpirun noticed that process rank 1 with PID 0 on node n1 exited on signal 9 (Killed).\n" +
				waiting(0),
			want: machine, mentions: words("on n1"),
		},
	}
	for _, how := range words("Killed", "Out Of Memory", "Segmentation fault (core dumped)", "Bus error",
		"Illegal instruction", "Floating point exception", "Exited with exit code 137", "Exited with exit code 1") {
		scenes[how] = scene{
			log: srun("node1", "task 3: "+how) + waiting(0, 1, 2), want: failed + "[3]",
			mentions: words("node1: task 3", "tasks are the ranks"),
		}
	}
	checkAll(t, scenes)
}
