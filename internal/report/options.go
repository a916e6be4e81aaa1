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

// opsOption is where op types are named.
func (a Audience) opsOption() phrase { return a.pick("--op", "graphfile.Options.Ops") }

// groupOption gives a group its members, which are written as "0-7" or "RANKS".
func (a Audience) groupOption(group string, ranks phrase) phrase {
	return a.pick(sprintf("--group %v=%v", group, ranks), sprintf("graphfile.Options.Groups[%v]", quoted(group)))
}

// groupsOption is where groups are given their members.
func (a Audience) groupsOption() phrase { return a.pick("--group", "graphfile.Options.Groups") }

// targetOption names what one step fetches.
func (a Audience) targetOption() phrase { return a.pick("--target", "graphfile.Options.Targets") }

// modelOption chooses a model.
func (a Audience) modelOption(model phrase) phrase {
	return a.pick("--model "+model, sprintf("%q in schedule.Options.Model", model))
}

// rewrite is what adds edges.
func (a Audience) rewrite() phrase { return a.pick("`serialize rewrite`", "schedule.Serialize") }
