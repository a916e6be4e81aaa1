package launch

import (
	"fmt"
	"strings"
	"testing"
)

func TestDetect(t *testing.T) {
	const (
		slurm    = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 "
		torchrun = "TORCHELASTIC_RUN_ID=job TORCHELASTIC_RESTART_COUNT=2 RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 "
	)
	for env, want := range map[string]string{
		"":                              "{ 0 1 0 default/0  false}",
		"SLURM_PROCID=0 SLURM_NTASKS=4": "{ 0 1 0 default/0  false}", // a batch script
		slurm + "PMI_RANK=3 PMI_SIZE=4": "{srun 3 4 1 7.2/0  false}",
		slurm + torchrun + "MASTER_ADDR=::1 MASTER_PORT=5 TORCHELASTIC_USE_AGENT_STORE=True": "" +
			"{torchrun 9 16 1 job/2 [::1]:5 true}",
		slurm + "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_NAMESPACE=n": "{mpirun 5 8 0 n/0  false}",
		slurm + "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=2":                        "{mpirun 5 8 2 default/0  false}",
		"RANK=1 WORLD_SIZE=2 LOCKSTEP_RUN_ID=mine":                               "{ 1 2 0 mine/0  false}",
		"RANK=2 WORLD_SIZE=2":  "RANK is 2, but WORLD_SIZE is only 2",
		"RANK=-1 WORLD_SIZE=2": `RANK is "-1", which is no rank or number of ranks`,
	} {
		vars := map[string]string{}
		for setting := range strings.FieldsSeq(env) {
			name, value, _ := strings.Cut(setting, "=")
			vars[name] = value
		}
		place, err := Detect(func(name string) string { return vars[name] })
		got := fmt.Sprintf("{%s %d %d %d %s %s %t}",
			place.Launcher, place.Rank, place.Size, place.LocalRank, place.Run, place.Master, place.Served)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", env, got, want)
		}
	}
}
