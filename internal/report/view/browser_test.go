package view

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
)

// probe runs after the page's own script. It acts as a user would, and writes
// what it finds into the page.
const probe = `<script>
const lines = [], report = (...values) => lines.push(values.join(" "));
const pixels = (pane, ...rgb) => {
  const { data } = pane.canvas.getContext("2d").getImageData(0, 0, pane.canvas.width, pane.canvas.height);
  for (let i = 0; i < data.length; i += 4) if (rgb.every((v, k) => data[i + k] === v)) return true;
  return false;
};
const red = () => pixels(graph, 0xd1, 0x24, 0x2f), green = () => pixels(graph, 0x1a, 0x7f, 0x37);
const type = text => { $("search").value = text; $("search").dispatchEvent(new Event("input")); };
const click = node => {
  const box = graph.layout.boxOf(node), frame = graph.canvas.getBoundingClientRect();
  graph.canvas.dispatchEvent(new MouseEvent("click", {
    clientX: frame.left + GUTTER + (box.x + 9) * graph.zoom - graph.x,
    clientY: frame.top + (box.y + 9) * graph.zoom - graph.y }));
};
const ink = pane => pane.canvas.getContext("2d").getImageData(GUTTER, 30, pane.width, pane.height - 30).data
  .some((v, i, all) => i %% 4 === 0 && all[i + 3] > 0 && v < 200);
const row = name =>
  [...$("details").querySelectorAll("dt")].find(dt => dt.textContent === name)?.nextSibling.textContent;
const heading = id => $(id).hidden ? "hidden" : $(id).querySelector("h2").textContent;
try { %s } catch (e) { report(e.stack); }
report("markup:", document.querySelectorAll("b").length, "loads:", performance.getEntriesByType("resource").length);
document.body.replaceChildren(el("pre", { id: "probe" }, lines.join("\n")));
</script>`

// browse opens a graph's page in headless Chromium, and returns what a script reports.
func browse(t *testing.T, g *graph.Graph, script string) string {
	t.Helper()
	chromium := testenv.Tool(t, "chromium")
	var page bytes.Buffer
	if err := (Page{Title: oddName, Graph: g, Command: "serialize rewrite"}).WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	// Chromium's children may still write here as it exits, which would fail t.TempDir.
	dir, err := os.MkdirTemp("", "lockstep-page")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "page.html")
	if err := os.WriteFile(path, fmt.Appendf(page.Bytes(), probe, script), 0o600); err != nil {
		t.Fatal(err)
	}
	args := append(strings.Fields(`--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
		--disable-background-networking --disable-component-update --window-size=1280,800`),
		"--user-data-dir="+filepath.Join(dir, "profile"))
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, chromium, append(args, path)...)
	cmd.Stderr, cmd.WaitDelay = &stderr, 5*time.Second
	dom, err := cmd.Output()
	found := regexp.MustCompile(`(?s)<pre id="probe">(.*)</pre>`).FindSubmatch(dom)
	if found == nil {
		t.Fatalf("the page did not report: %v\n%s", err, &stderr)
	}
	return html.UnescapeString(string(found[1]))
}

func TestPageInBrowser(t *testing.T) {
	for name, c := range map[string]struct {
		graph  *graph.Graph
		script string
		want   []string
	}{
		"race": {job(t, 2, 1, false), `
			report(document.title, $("verdict").textContent, heading("findings"),
				$("findings").querySelectorAll("line").length);
			report("as written:", red(), green(), "bubble:", pixels(timeline, 0xff, 0xd9, 0x8a));
			click(data.name.indexOf(document.title));
			report(heading("details"));
			$("rewritten").click();
			report("rewritten:", red(), green());
			type("BLOCK1");
			report(heading("results"));`,
			[]string{
				oddName + " racy Race 2", "as written: true false bubble: true", oddName,
				"rewritten: false true", "2 found",
			}},
		"short step": {job(t, 2, 1, false), `
			const c = timeline.canvas.getContext("2d"), boxes = [];
			c.fillText = (text, x) => boxes.push({ text, x, width: c.measureText(text).width });
			data.timelines[0].bound = 0;
			timeline.paint(c);
			const caption = boxes.find(b => b.text.endsWith("exposed"));
			const label = boxes.find(b => b.text.startsWith("bound"));
			report("clear:", label.x - label.width > caption.x + caption.width);`,
			[]string{"clear: true"}},
		"cycle": {job(t, 2, 1, true), `
			report(heading("findings"), red(), $("rewritten").disabled, graph.painted.length)`,
			[]string{"Deadlock true true 10"}},
		"a race is a cycle between the ranks": {job(t, 2, 1, false), `
			const closed = graph.cycle.every(([, to]) => graph.cycle.some(([from]) => from === to));
			report(graph.cycle.length, closed, graph.cycle.filter(([a, b]) => a.band !== b.band).length)`,
			[]string{"4 true 2"}},
		"details": {job(t, 2, 1, false), `
			click(data.name.indexOf("block0/op0"));
			report(row("value"), row("inputs"), row("used by").includes("block1/op0"));`,
			[]string{" input, rank 0 true"}},
		"policies": {example(t, "step.json"), `
			goTo(data.name.indexOf("sum2"));
			report($("verdict").textContent, row("wave"));
			const before = String(plan().added);
			$("times").querySelectorAll("button")[1].click();
			report($("verdict").textContent, row("wave") === String(plan().wave[state.selected]), row("wave") !== "2");
			report(green(), String(plan().added) !== before, $("plan").querySelector("code").textContent);`,
			[]string{"racy 2", "safe after rewrite true true", "true true serialize rewrite --policy overlap"}},
		"search by kind and group": {manyGroups(t), `
			for (const query of ["reduce-scatter", "alltoall", "ALL_TO_ALL", "team17", "nothing"]) {
				type(query);
				report(heading("results"));
			}
			type("start");
			$("panel").scrollTop = 1e6;
			const { top, bottom } = $("results").getBoundingClientRect();
			report("in sight:", top > 0 && bottom < innerHeight);`,
			[]string{"40 found", "2 found", "2 found", "2 found", "0 found", "in sight: true"}},
		"the finding's group has a colour of its own": {manyGroups(t), `
			const group = data.instances[data.instance[data.findings[0].nodes[0].node]].group;
			report($("groups").querySelector("summary").textContent,
				data.groups.filter((_, other) => groupColour(other) === groupColour(group)).length)`,
			[]string{"team20 of ranks 0-1: 1 1"}},
		"a hang of 4,096 ranks": {hang(t, 4096), `
			const cards = [...$("waits").querySelectorAll(".card")];
			const text = card => card.querySelector("text").textContent;
			report($("suspects").querySelector("strong").textContent, $("graph").hidden, cards.length);
			report(cards.filter(card => card.matches(".suspect")).map(text),
				$("waits").querySelectorAll("svg > path").length);
			$("written").click();
			report(graph.layout.bands.length, "bands;",
				data.missing.map(node => data.name[node] + " on " + data.rank[node]));
			report(red(), graph.painted.some(box => missing.has(box.nodes[0])));`,
			[]string{"rank 9 true 3", "rank 9 2", "3 bands; allreduce#2 on 9", "true true"}},
		"large": {job(t, 500, 99, false), `
			report(count, "nodes in", graph.layout.boxes.length, "boxes;", graph.painted.length < 50,
				document.querySelectorAll("*").length < 500);
			type("block400/op7");
			click(data.name.indexOf("block400/op7"));
			report(heading("results"), heading("details"));
			goTo(data.name.indexOf("block400/op7"));
			type("sum");
			const c = graph.canvas.getContext("2d"), write = c.fillText, alphas = {};
			c.fillText = text => alphas[text] = Math.max(alphas[text] ?? 0, c.globalAlpha);
			goTo(data.name.indexOf("block400/op7"));
			c.fillText = write;
			report("selected:", alphas["block400/op7"]);
			type("");
			$("fit").click();
			report("fit:", graph.painted.length === graph.layout.boxes.length, graph.labelled, ink(graph));
			goTo(0);
			$("fold").click();
			report(graph.layout.boxes.length, graph.painted.length < 50);`,
			[]string{
				"100002 nodes in 2000 boxes; true true", "22 found 99 compute nodes", "selected: 1", "fit: true 2 true",
				"100002 true",
			}},
		"a scroll never leaves the view blank": {tall(t), `
			let blank = 0;
			for (const [dx, dy] of [[0, 3000], [9000, 0], [0, 3000], [-9000, 0], [4000, 0], [0, -500]]) {
				graph.canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: dx, deltaY: dy }));
				blank += !ink(graph);
			}
			report(blank)`,
			[]string{"0"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := strings.Join(append(c.want, "markup: 0 loads: 0"), "\n")
			if got := browse(t, c.graph, c.script); got != want {
				t.Errorf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}
