package command

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/nccl"
)

func devicesCommand() *cli.Command {
	return &cli.Command{
		Name:  "devices",
		Usage: "list the GPUs, their links and the NCCL version",
		Description: `Honours CUDA_VISIBLE_DEVICES. A machine with no GPU is not an error. Links are
named as by nvidia-smi topo, and listed in the order of the GPUs.

Examples:
   serialize devices
   LOCKSTEP_NCCL_LIBRARY=/opt/nccl/lib/libnccl.so.2 serialize devices --json`,
		Flags:  []cli.Flag{jsonFlag()},
		Action: devices,
	}
}

type devicesJSON struct {
	Version int       `json:"version"`
	GPUs    []gpuJSON `json:"gpus"`
	NCCL    *ncclJSON `json:"nccl"`
}

type gpuJSON struct {
	Name   string   `json:"name"`
	UUID   string   `json:"uuid"`
	BusID  string   `json:"bus_id"`
	Memory uint64   `json:"memory_bytes"`
	Links  []string `json:"links"`
}

type ncclJSON struct {
	Version int `json:"version"`
}

func devices(c *cli.Context) error {
	if err := noArguments(c); err != nil {
		return err
	}
	gpus, err := nccl.GPUs()
	if err != nil {
		return err
	}
	version, noNCCL := nccl.Version()
	if c.Bool("json") {
		result := devicesJSON{Version: jsonVersion, GPUs: []gpuJSON{}}
		for _, gpu := range gpus {
			result.GPUs = append(result.GPUs, gpuJSON(gpu))
		}
		if noNCCL == nil {
			result.NCCL = &ncclJSON{version}
		} else {
			tell("note", "no NCCL: "+noNCCL.Error())
		}
		return printJSON(c, result)
	}

	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	if len(gpus) == 0 {
		b.WriteString("no GPU\n")
	} else {
		_, _ = fmt.Fprintln(table, "GPU\tNAME\tMEMORY\tBUS\tLINKS")
	}
	for i, gpu := range gpus {
		_, _ = fmt.Fprintf(table, "%d\t%s\t%d MiB\t%s\t%s\n",
			i, text.Name(gpu.Name), gpu.Memory>>20, gpu.BusID, strings.Join(gpu.Links, " "))
	}
	_ = table.Flush() // a Builder does not fail
	if noNCCL != nil {
		return say(os.Stdout, b.String()+"no NCCL: "+noNCCL.Error())
	}
	return say(os.Stdout, fmt.Sprintf("%sNCCL %d.%d.%d", b.String(), version/10000, version/100%100, version%100))
}
