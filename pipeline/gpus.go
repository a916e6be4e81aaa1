package pipeline

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/nccl"
)

// CheckGPUs says why this machine cannot put the stages on the GPUs that they name,
// or returns nil if it can. With [Config.HostOnly] they run without them.
func (c *Config) CheckGPUs() error {
	for _, s := range c.Stages {
		if len(s.GPUs) == 0 || slices.Max(s.GPUs) <= Host {
			continue
		}
		n, err := nccl.DeviceCount()
		if last := slices.Max(s.GPUs); err == nil && last >= n {
			err = fmt.Errorf("the config names GPU %d, and CUDA sees %s", last, text.Count(n, "GPU"))
		}
		if err == nil && s.Graph != nil {
			_, err = nccl.Version()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
