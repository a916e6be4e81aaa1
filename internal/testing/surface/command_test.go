package surface

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/command"
)

// TestMain lets the test binary stand in for the command.
func TestMain(m *testing.M) {
	if os.Getenv("SURFACE_AS_COMMAND") != "" {
		os.Exit(command.Main(os.Args))
	}
	os.Exit(m.Run())
}

func serialize(t *testing.T, args string) (stdout string, exit int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "SURFACE_AS_COMMAND=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func TestCommandsAndFlags(t *testing.T) {
	subcommand, flag := regexp.MustCompile(`(?m)^   ([a-z]+)  `), regexp.MustCompile(`(?:^ +|, )(--?[a-z-]+)( [^ ,]+)?`)
	var made []string
	for todo := []string{""}; len(todo) > 0; todo = todo[1:] {
		help, _ := serialize(t, todo[0]+" --help")
		help, options, _ := strings.Cut(help, "OPTIONS:\n")
		_, commands, _ := strings.Cut(help, "COMMANDS:\n")
		for _, m := range subcommand.FindAllStringSubmatch(commands, -1) {
			todo = append(todo, todo[0]+" "+m[1])
		}
		for _, line := range lines(options) {
			names, _, _ := strings.Cut(strings.TrimSpace(line), "  ")
			for _, m := range flag.FindAllStringSubmatch(" "+names, -1) {
				promise := "serialize" + todo[0] + " " + m[1]
				if m[2] != "" {
					promise += " VALUE"
				}
				made = append(made, promise)
			}
		}
	}
	hold(t, "flags.txt", made)
}

func TestJSONFieldsAndExitCodes(t *testing.T) {
	scratch := t.TempDir()
	paths := strings.NewReplacer("JOB", "testdata/stored/v1/job.json", "RACY", "testdata/racy.json",
		"OUT", filepath.Join(scratch, "out"), "TF", root+"/testdata/tf",
		"CONFIG", root+"/examples/pipeline/config.json")
	var made []string
	for _, args := range []string{
		"verify JOB --json",
		"verify RACY --json",
		"verify RACY --json --target grad",
		"rewrite RACY -o OUT --json",
		"rewrite RACY -o OUT --json --chain inputs",
		"rewrite TF/fn_if.rank0.pb -o OUT --json",
		"rewrite TF/pair_crossed.rank0.pbtxt TF/pair_crossed.rank1.pbtxt -o OUT.d --json",
		"waves JOB --json",
		"simulate RACY --json --critical-path",
		"run JOB --backend host --json",
		"run RACY --backend host --json --as-is",
		"run TF/fn_while.rank0.pb --backend host --json",
		"devices --json",
		"bench allreduce --backend host --bytes 8 --json",
		"pipeline CONFIG --backend host --requests 20 --interval 0 --json",
		"agree summarize RACY -o OUT",
		"agree plan OUT OUT",
	} {
		out, exit := serialize(t, paths.Replace(args))
		made = append(made, fmt.Sprintf("%s: exit %d", args, exit))
		if out == "" {
			continue
		}
		var result any
		if err := json.Unmarshal([]byte(out), &result); err != nil {
			t.Fatalf("%s: %v", args, err)
		}
		if object, ok := result.(map[string]any); ok && strings.HasPrefix(args, "devices") {
			object["gpus"], object["nccl"] = nil, nil // what they hold depends on the machine
		}
		made = fields(made, strings.Fields(args)[0]+" ", result)
	}
	hold(t, "json.txt", made)
}

// fields appends the path and type of each value in v.
func fields(made []string, path string, v any) []string {
	switch v := v.(type) {
	case map[string]any:
		for name, field := range v {
			made = fields(made, path+"."+name, field)
		}
	case []any:
		made = append(made, path+"[]")
		for _, item := range v {
			made = fields(made, path+"[]", item)
		}
	case nil:
		made = append(made, path)
	default:
		made = append(made, fmt.Sprintf("%s %T", path, v))
	}
	return made
}
