// The side panel and the controls.

const graph = new GraphPane("graph"), timeline = new TimelinePane("timeline");
const members = data.instances.map(() => []);
data.instance.forEach((instance, node) => members[instance]?.push(node));

function redraw() {
  $("hang").ariaPressed = state.waits;
  $("written").ariaPressed = !state.waits && !state.rewritten;
  $("rewritten").ariaPressed = !state.waits && state.rewritten;
  $("rewritten").disabled = !plan().wave;
  $("fold").checked = state.folded;
  $("verdict").className = state.rewritten ? plan().verdict : data.verdict;
  $("verdict").textContent = $("verdict").className + (state.rewritten ? " after rewrite" : "");
  [...$("times").querySelectorAll("button")].forEach((button, i) => {
    button.ariaPressed = state.rewritten && data.timelines[i].plan === state.plan;
  });
  graph.draw();
  timeline.draw();
}

function change(settings) {
  Object.assign(state, settings);
  state.rewritten &&= Boolean(plan().wave);
  $("waits").hidden = $("waitsKey").hidden = !state.waits;
  $("graph").hidden = $("graphControls").hidden = $("graphKey").hidden = state.waits;
  colourGroups();
  graph.arrange();
  graph.reframe(graph.moved);
  listFindings();
  listGroups();
  listPlan();
  describe(state.wholeFold ? [] : [state.selected]);
  redraw();
}

function showGraph(node) {
  if (state.waits) change({ waits: false });
  if (graph.zoom <= LEGIBLE) graph.zoom = 0.85;
  graph.centre(node);
}

function goTo(node) {
  showGraph(node);
  inspect([node]);
}

const link = (node, text = data.name[node]) => el("button", { className: "link", title: text, onclick: () => goTo(node) }, text);
const rankedLink = node => link(node, data.rank[node] < 0 ? data.name[node] : `${data.name[node]}, rank ${data.rank[node]}`);

// list shows a page of items, and the next on request.
function list(items, make, page = 12, from = 0) {
  const rest = items.length - from - page, part = el("div", {}, ...items.slice(from, from + page).map(item => make(item)));
  const onclick = e => e.target.replaceWith(list(items, make, 200, from + page));
  if (rest > 0) part.append(el("button", { className: "link quiet", onclick }, `${number(rest)} more…`));
  return part;
}

function fill(id, heading, ...children) {
  $(id).hidden = false;
  $(id).replaceChildren(el("h2", {}, heading), ...children);
}

function neighbours(edges, node, side) {
  const found = new Set();
  for (let i = 0; i < edges.length; i += 2) if (edges[i + 1 - side] === node) found.add(edges[i + side]);
  return [...found];
}

function inspect(nodes) {
  describe(nodes);
  if (state.selected >= 0) $("details").scrollIntoView({ block: "nearest" });
  redraw();
}

// describe shows the details of one node, or lists the nodes of a fold.
function describe(nodes) {
  const node = state.selected = nodes[0] ?? -1;
  state.wholeFold = nodes.length > 1;
  $("details").hidden = true;
  if (state.wholeFold) {
    fill("details", `${number(nodes.length)} compute nodes`, list(nodes, link));
  } else if (node >= 0) {
    const text = column => data.strings[column[node]], instance = data.instances[data.instance[node]];
    const links = nodes => nodes.length > 0 && list(nodes, rankedLink, 6);
    const rows = Object.entries({
      type: text(data.type), value: text(data.value), on: data.alike[data.rank[node]]?.ranks ?? rankName(data.rank[node]),
      wave: `${waveOf(node)}`, group: instance && data.groups[instance.group], key: instance?.key,
      cost: data.cost[node] >= 0 && duration(data.cost[node]),
      file: text(data.file) + (data.line[node] ? `:${data.line[node]}` : ""), source: text(data.source),
      meets: instance && links(members[data.instance[node]].filter(other => other !== node)),
      inputs: links(neighbours(data.edges, node, 0)), "used by": links(neighbours(data.edges, node, 1)),
      "put after": links(neighbours(plan().added, node, 0)),
    }).filter(([, value]) => value);
    fill("details", data.name[node] + (missing.has(node) ? " (missing)" : ""),
      el("dl", {}, ...rows.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])));
  }
}

// orderDiagram shows each rank's ops in the order in which it takes them, and
// joins those that should meet. Ranks that disagree show as lines that cross.
function orderDiagram(finding) {
  const rows = ordersOf(finding).slice(0, 8).map(refs => refs.slice(0, 4));
  const pitch = 300 / Math.max(...rows.map(refs => refs.length)), w = pitch - 24;
  const chips = rows.flatMap((refs, row) => refs.map((ref, i) => ({ ...ref, first: i === 0, x: 72 + i * pitch, y: 4 + row * 54 })));
  const lines = chips.flatMap(a => {
    const b = chips.find(b => b.y > a.y && akin(a.node, b.node));
    return b ? [svg("line", { x1: a.x + w / 2, y1: a.y + 24, x2: b.x + w / 2, y2: b.y, stroke: RED, "stroke-width": 2 })] : [];
  });
  return svg("svg", { viewBox: `0 0 352 ${rows.length * 54 - 20}` }, ...lines, ...chips.map(chip => {
    const g = svg("g", {},
      svg("title", {}, chip.name),
      svg("text", { x: chip.first ? 0 : chip.x - 18, y: chip.y + 16, fill: QUIET }, chip.first ? rankName(chip.rank) : "→"),
      svg("rect", { x: chip.x, y: chip.y, width: w, height: 24, rx: 5, fill: chip.node >= 0 && isOp(chip.node) ? colourOf(chip.node) : QUIET }),
      svg("text", { x: chip.x + w / 2, y: chip.y + 16, fill: "#fff", "text-anchor": "middle" }, shorten(chip.name, w / 7)));
    g.onclick = () => chip.node >= 0 && goTo(chip.node);
    return g;
  }));
}

function listFindings() {
  $("findings").hidden = data.findings.length === 0 || state.rewritten && plan().verdict === "safe";
  $("findings").className = data.verdict;
  $("findings").replaceChildren(list([...data.findings.entries()], ([i, finding]) => {
    const onclick = () => change({ finding: i, rewritten: false, waits: false, selected: -1 });
    const part = el("div", {}, el("h2", {}, sentence(finding.kind)));
    if (isAboutOrder(finding) && finding.nodes?.length > 1 && data.waits.length === 0) part.append(orderDiagram(finding));
    part.append(el("p", {}, finding.message));
    if (finding.advice) part.append(el("p", {}, finding.advice));
    if (finding.nodes) part.append(el("button", { className: "link", onclick }, "Show on the graph"));
    return part;
  }));
}

function listGroups() {
  const groups = data.groups.map((name, group) => ({ name, group, ops: [] }));
  members.forEach((nodes, i) => nodes.length > 0 && groups[data.instances[i].group].ops.push(nodes[0]));
  const used = groupsInOrder.map(group => groups[group]).filter(g => g.ops.length > 0);
  fill("groups", "Collectives by group", list(used, ({ name, group, ops }) => {
    const dot = el("i", { className: "dot" });
    dot.style.background = groupColour(group);
    ops.sort((a, b) => waveOf(a) - waveOf(b));
    return el("details", { open: used.length === 1 }, el("summary", {}, dot, `${name}: ${number(ops.length)}`),
      list(ops, node => link(node, `${data.instances[data.instance[node]].key || data.name[node]}, wave ${waveOf(node)}`), 8));
  }));
}

function listSuspects() {
  if (data.suspects.length === 0) return;
  const item = ({ ranks, reason }) => el("p", {}, el("strong", {}, ranks), `: ${reason}`);
  fill("suspects", "Look first at", ...data.suspects.map(item));
}

function listPlan() {
  if (data.waits.length > 0) return; // a hang is past repair
  const { added, summary = "added edges cannot make this job safe", command } = plan();
  const edges = Array.from({ length: added.length / 2 }, (_, i) => added.slice(2 * i, 2 * i + 2));
  fill("plan", "Rewrite", el("p", {}, sentence(summary).replace(/\.?$/, ".")), command ? el("code", {}, command) : "", list(edges, ([from, to]) => el("button", {
    className: "link", onclick: () => { change({ rewritten: true }); goTo(to); },
  }, `${data.name[from]} → ${data.name[to]}, ${rankName(data.rank[to])}`), 4));
}

function listTimes() {
  if (data.timelines.length === 0) $("times").append(el("span", { className: "quiet" }, data.noTimes));
  for (const t of data.timelines) {
    $("times").append(el("button", {
      title: "Show this policy's edges",
      onclick: () => { timeline.move(0, t.y - timeline.y); change({ plan: t.plan, rewritten: true }); },
    }, `${t.name} ${duration(t.time)}`));
  }
  if (data.costsAssumed) $("times").append(el("span", { className: "quiet" }, "from assumed costs"));
}

document.title = $("title").textContent = data.title;
$("summary").textContent = data.summary;
$("hang").hidden = data.waits.length === 0;
$("rewritten").hidden = $("prediction").hidden = data.waits.length > 0;
if (data.waits.length > 0) $("written").textContent = "Calls";
$("hang").onclick = () => change({ waits: true });
$("written").onclick = () => change({ rewritten: false, waits: false });
$("rewritten").onclick = () => change({ rewritten: true });
$("fold").onchange = e => change({ folded: e.target.checked });
$("fit").onclick = () => { timeline.zoom = 1; graph.fit(); redraw(); };
$("search").oninput = search;
$("search").onkeydown = e => {
  if (e.key === "Enter" && found.length > 0) goTo(found[(found.indexOf(state.selected) + 1) % found.length]);
};
document.onkeydown = e => {
  if (e.key === "Escape") inspect([]);
  if (e.key === "/" && e.target !== $("search")) {
    e.preventDefault();
    $("search").focus();
  }
};
listSuspects();
listTimes();
drawWaits();
if (data.notes.length > 0) fill("notes", "Notes", ...data.notes.map(text => el("p", {}, text)));
fill("assumptions", "Assumed", el("ul", {}, ...[...new Set(data.assumptions)].map(text => el("li", {}, text))));
timeline.arrange();
change({ rewritten: data.rewritten, waits: data.waits.length > 0 });
