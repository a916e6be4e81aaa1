package gpu

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/nccl"
)

// SlowestLink returns the link that would bound a ring through all the GPUs,
// with a round figure for it in GB/s.
func SlowestLink(gpus []nccl.GPU) (slowest string, least int, err error) {
	const perNVLink = 20
	paths := map[string]int{"PIX": 12, "PXB": 12, "PHB": 10, "NODE": 10, "SYS": 6}
	for i, gpu := range gpus {
		for j, link := range gpu.Links {
			gbs := paths[link]
			if count, ok := strings.CutPrefix(link, "NV"); ok {
				n, _ := strconv.Atoi(count)
				gbs = n * perNVLink
			}
			switch {
			case i == j:
			case gbs == 0:
				return "", 0, fmt.Errorf("the link between GPUs %d and %d is not known", i, j)
			case slowest == "" || gbs < least:
				slowest, least = link, gbs
			}
		}
	}
	if slowest == "" {
		return "", 0, errors.New("this machine has fewer than two GPUs")
	}
	return slowest, least, nil
}
