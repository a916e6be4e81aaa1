package report

// Advice names the ways to tell lockstep more through these, so that a Go program
// is never told to pass a flag.

func (a Audience) pick(command, library phrase) phrase {
	if a == Command {
		return command
	}
	return library
}

// opOption says that an op type is of a kind, such as "allreduce" or "KIND".
func (a Audience) opOption(opType string, kind phrase) phrase {
	return a.pick(sprintf("--op %v=%v", opType, kind), sprintf("%v as %v in graphfile.Options.Ops", opType, kind))
}

// targetOption names what one step fetches.
func (a Audience) targetOption() phrase { return a.pick("--target", "graphfile.Options.Targets") }

// rewrite is what adds edges.
func (a Audience) rewrite() phrase { return a.pick("`serialize rewrite`", "schedule.Serialize") }
