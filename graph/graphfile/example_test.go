package graphfile_test

import (
	"log"
	"os"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
)

func ExampleSet_Rewrite() {
	set, err := graphfile.Parse("step.json", []byte(`{"lockstep": 1, "groups": {"world": [0, 1]}, "nodes": [
  {"name": "sum_a", "op": "allreduce", "group": "world"},
  {"name": "sum_b", "op": "allreduce", "group": "world"}]}`))
	if err != nil {
		log.Fatal(err)
	}
	patch := graph.Patch{{From: 0, To: 1}} // as schedule.Serialize plans for set.Graph()
	if err := set.Rewrite(os.Stdout, 0, patch); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {"lockstep": 1, "groups": {"world": [0, 1]}, "nodes": [
	//   {"name": "sum_a", "op": "allreduce", "group": "world"},
	//   {"name": "sum_b", "op": "allreduce", "group": "world", "after": ["sum_a"]}]}
}
