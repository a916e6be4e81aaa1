package jobgen

import "fmt"

// A pass takes one microbatch forward or backward through one part of the model.
// Part k lies on stage k mod Pipeline.
type pass struct {
	backward    bool
	micro, part int
	recv, send  transfer
}

// A transfer without a key does not happen.
type transfer struct {
	key, batch string
	peer       int // a stage
}

func (p pass) name() string {
	if p.backward {
		return fmt.Sprintf("bwd%d.%d", p.micro, p.part)
	}
	return fmt.Sprintf("fwd%d.%d", p.micro, p.part)
}

// stages lists each stage's passes in the order in which it runs them: some
// forward passes to fill the pipeline, then one of each, then the backward rest.
func (j Job) stages() [][]pass {
	total := j.Microbatches * j.Chunks
	stages := make([][]pass, j.Pipeline)
	for stage := range stages {
		warmup := j.Pipeline - 1 - stage
		if j.Chunks > 1 {
			warmup = 2*warmup + (j.Chunks-1)*j.Pipeline
		}
		for i := range total + warmup {
			if i < total {
				stages[stage] = append(stages[stage], j.pass(stage, i, false))
			}
			if i >= warmup {
				stages[stage] = append(stages[stage], j.pass(stage, i-warmup, true))
			}
		}
	}
	if j.Batches {
		batch(stages)
	}
	return stages
}

// pass returns a stage's nth pass in one direction. A round of Pipeline
// microbatches visits every chunk before the next round starts.
func (j Job) pass(stage, n int, backward bool) pass {
	chunk, step, what := n/j.Pipeline%j.Chunks, 1, "act"
	if backward {
		chunk, step, what = j.Chunks-1-chunk, -1, "grad"
	}
	p := pass{
		backward: backward, micro: n/(j.Pipeline*j.Chunks)*j.Pipeline + n%j.Pipeline, part: chunk*j.Pipeline + stage,
	}
	with := func(other, producer int) transfer {
		if other < 0 || other == j.Pipeline*j.Chunks {
			return transfer{}
		}
		return transfer{key: fmt.Sprintf("%s%d.%d", what, p.micro, producer), peer: other % j.Pipeline}
	}
	p.recv, p.send = with(p.part-step, p.part-step), with(p.part+step, p.part)
	return p
}

// batch joins a send and the receive after it where two stages exchange them.
// Each side has made its value before it needs the other's, so this adds no wait.
func batch(stages [][]pass) {
	next := map[string]string{} // the key received just after each is sent
	for _, passes := range stages {
		for i := 1; i < len(passes); i++ {
			next[passes[i-1].send.key] = passes[i].recv.key
		}
	}
	for _, passes := range stages {
		for i := 1; i < len(passes); i++ {
			send, recv := &passes[i-1].send, &passes[i].recv
			if send.key != "" && recv.key != "" && next[recv.key] == send.key {
				send.batch, recv.batch = send.key, send.key
			}
		}
	}
}
