package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/pipeline"
)

const root = "../.."

// A page is one Markdown file of the manual.
type page struct {
	path   string // from the root
	prose  string // all but the blocks
	blocks []block
}

// A block is fenced code, with the HTML comment on the line above it.
type block struct{ comment, language, text string }

var (
	fence   = regexp.MustCompile("(?ms)^(?:<!-- ([^\n]*) -->\n)?```(\\w*)\n(.*?)^```$")
	link    = regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func readPage(t *testing.T, path string) page {
	text := readFile(t, path)
	p := page{path: path, prose: fence.ReplaceAllString(text, "")}
	if strings.Contains(p.prose, "```") {
		t.Fatalf("%s: a fence is indented or not closed, so its block would go untested", path)
	}
	for _, m := range fence.FindAllStringSubmatch(text, -1) {
		p.blocks = append(p.blocks, block{m[1], m[2], m[3]})
	}
	return p
}

func manual(t *testing.T) []page {
	paths, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if len(paths) == 0 {
		t.Fatal("found no page in docs")
	}
	pages := []page{readPage(t, "README.md")}
	for _, path := range paths {
		pages = append(pages, readPage(t, "docs/"+filepath.Base(path)))
	}
	return pages
}

// anchors returns the names that GitHub gives a page's headings.
func (p page) anchors() (names []string) {
	dropped := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, m := range heading.FindAllStringSubmatch(p.prose, -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func TestDocsLinks(t *testing.T) {
	pages := manual(t)
	for _, p := range pages {
		if p.path != "README.md" && !strings.Contains(pages[0].prose, "]("+p.path+")") {
			t.Errorf("the README does not link to %s", p.path)
		}
		for _, m := range link.FindAllStringSubmatch(p.prose, -1) {
			if strings.Contains(m[1], "://") {
				continue
			}
			target := p.path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(p.path), m[1])
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil {
				t.Errorf("%s links to %s, which is not there", p.path, m[1])
			} else if m[2] != "" && !slices.Contains(readPage(t, target).anchors(), m[2]) {
				t.Errorf("%s links to #%s, which is no heading of %s", p.path, m[2], target)
			}
		}
	}
}

func TestDocsNameRealMakeTargets(t *testing.T) {
	makefile := readFile(t, "Makefile")
	for _, p := range manual(t) {
		for _, m := range regexp.MustCompile("`make ([a-z-]+)[ `]").FindAllStringSubmatch(p.prose, -1) {
			if !strings.Contains(makefile, "\n"+m[1]+":") {
				t.Errorf("%s: the Makefile has no target %s", p.path, m[1])
			}
		}
	}
}

func TestDocsExamplesLoad(t *testing.T) {
	for _, p := range manual(t) {
		for _, b := range p.blocks {
			var err error
			switch {
			case b.language == "json" && strings.Contains(b.text, `"pipeline":`):
				err = loadConfig(t, b.text)
			case b.language == "json" || b.language == "dot":
				_, err = graphfile.Parse("example", []byte(b.text))
			}
			if err != nil {
				t.Errorf("%s: %v, in:\n%s", p.path, err, b.text)
			}
		}
	}
}

// loadConfig loads a staged pipeline's config beside the example's graph.
func loadConfig(t *testing.T, text string) error {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "model.json"), readFile(t, "examples/pipeline/model.json"))
	writeFile(t, filepath.Join(dir, "config.json"), text)
	_, err := pipeline.Load(filepath.Join(dir, "config.json"), nil)
	return err
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = os.WriteFile(path, []byte(text), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
}
